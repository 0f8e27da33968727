//! Starts TLS with PostgreSQL, and logs in with channel binding if the URL demands it.

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::client::TlsStream;

use super::scram::{MECHANISM, Scram};
use super::{Ends, dial, no_tls};
use crate::backend::tls::Connector;

const TLS_REQUEST: u32 = 80877103;
const MAX_MESSAGE_BYTES: usize = 1 << 20;

const AUTHENTICATION: u8 = b'R';
const ERROR: u8 = b'E';
const PASSWORD: u8 = b'p';

// The steps of an `AUTHENTICATION` message.
const CLEARTEXT: u32 = 3;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

pub struct Destination<'a> {
    pub host: &'a str,
    pub address: Option<IpAddr>,
    pub port: u16,
    pub binds_channel: bool,
}

impl Destination<'_> {
    pub async fn handshake(
        &self,
        mut driver: UnixStream,
        connector: &Connector,
    ) -> sqlx::Result<Ends> {
        let address = self.address.map(|address| address.to_string());
        let mut server = dial(address.as_deref().unwrap_or(self.host), self.port).await?;
        write(&mut server, None, &TLS_REQUEST.to_be_bytes()).await?;
        if server.read_u8().await? != b'S' {
            return Err(no_tls());
        }
        let mut server = connector.secure(server, self.host, &[]).await?;
        if self.binds_channel && log_in(&mut driver, &mut server).await?.is_none() {
            return Ok(None);
        }
        Ok(Some((driver, server)))
    }
}

/// Nothing that depends on the password reaches the server unless it offers channel binding, and the driver
/// hears of no success until the server has proved that it knows the password and sees the same certificate.
async fn log_in(
    driver: &mut UnixStream,
    server: &mut TlsStream<TcpStream>,
) -> sqlx::Result<Option<()>> {
    write(server, None, &read_body(driver).await?).await?;
    let Some(mechanisms) = expect(SASL, server, driver).await? else {
        return Ok(None);
    };
    let is_offered = mechanisms
        .split('\0')
        .any(|mechanism| mechanism == MECHANISM);
    let certificate = server
        .get_ref()
        .1
        .peer_certificates()
        .and_then(<[_]>::first);
    let scram = Scram::new(certificate.filter(|_| is_offered).ok_or_else(not_bound)?)?;

    // The driver has the password, be it from the URL, a variable or `.pgpass`.
    write(driver, Some(AUTHENTICATION), &CLEARTEXT.to_be_bytes()).await?;
    driver.read_u8().await?;
    let password = String::from_utf8_lossy(&read_body(driver).await?)
        .trim_end_matches('\0')
        .to_owned();

    let first = scram.first_message();
    let length = (first.len() as u32).to_be_bytes();
    write(
        server,
        Some(PASSWORD),
        &[MECHANISM.as_bytes(), &[0], &length, first.as_bytes()].concat(),
    )
    .await?;
    let Some(challenge) = expect(SASL_CONTINUE, server, driver).await? else {
        return Ok(None);
    };
    // Hashing the password takes milliseconds, which renewals should not wait for.
    let answer = tokio::task::spawn_blocking(move || scram.answer(&challenge, &password)).await;
    let (answer, signature) = answer.ok().flatten().ok_or_else(not_bound)?;
    write(server, Some(PASSWORD), answer.as_bytes()).await?;
    match expect(SASL_FINAL, server, driver).await? {
        Some(proof) if proof.split(',').next() != Some(&signature) => Err(not_bound()),
        proof => Ok(proof.map(drop)),
    }
}

/// Reads this step of the login. If the server refuses instead, the driver is told, and this returns `None`.
async fn expect(
    step: u32,
    server: &mut TlsStream<TcpStream>,
    driver: &mut UnixStream,
) -> sqlx::Result<Option<String>> {
    let (kind, body) = (server.read_u8().await?, read_body(server).await?);
    match (kind, body.strip_prefix(&step.to_be_bytes())) {
        (AUTHENTICATION, Some(text)) => Ok(Some(String::from_utf8_lossy(text).into_owned())),
        (ERROR, _) => {
            write(driver, Some(ERROR), &body).await?;
            Ok(None)
        }
        _ => Err(not_bound()),
    }
}

fn not_bound() -> sqlx::Error {
    sqlx::Error::Configuration(
        "the URL has channel_binding=require, but the server did not complete a SCRAM login that is \
         bound to its certificate"
            .into(),
    )
}

async fn read_body(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = (socket.read_u32().await? as usize).checked_sub(4);
    let length = length.filter(|&length| length <= MAX_MESSAGE_BYTES);
    let mut body = vec![0; length.ok_or_else(|| io::Error::other("the server is not PostgreSQL"))?];
    socket.read_exact(&mut body).await?;
    Ok(body)
}

/// The messages that start a connection have no kind.
async fn write(
    socket: &mut (impl AsyncWrite + Unpin),
    kind: Option<u8>,
    body: &[u8],
) -> io::Result<()> {
    let length = (body.len() as u32 + 4).to_be_bytes();
    socket
        .write_all(&[kind.as_slice(), &length, body].concat())
        .await?;
    socket.flush().await
}
