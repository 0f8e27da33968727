//! Starts TLS in the middle of MySQL's login, where the protocol has it.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;

use super::{Ends, dial, no_tls};
use crate::backend::tls::Connector;

/// `CLIENT_SSL`, in the second byte of the capabilities.
const TLS_FLAG: u8 = 0x08;
/// The request for TLS is this much of the login packet.
const TLS_REQUEST_BYTES: usize = 32;
const OK: u8 = 0x00;
const SWITCH_METHOD: u8 = 0xFE;
const ERROR: u8 = 0xFF;
/// `caching_sha2_password` asks for the password itself.
const SEND_PASSWORD: [u8; 2] = [0x01, 0x04];

pub async fn handshake(
    mut driver: UnixStream,
    connector: &Connector,
    host: &str,
    port: u16,
    password: &str,
) -> sqlx::Result<Ends> {
    let mut server = dial(host, port).await?;
    let (_, greeting) = read(&mut server).await?;
    write(&mut driver, 0, &greeting).await?;
    if greeting.first() == Some(&ERROR) {
        return Ok(None);
    }
    // After the version's text come a connection id, eight random bytes, a filler and the capabilities.
    let version_end = greeting.iter().position(|&byte| byte == 0);
    let flags = version_end.and_then(|end| greeting.get(end + 15));
    let (_, mut login) = read(&mut driver).await?;
    if flags.is_none_or(|flags| flags & TLS_FLAG == 0) || login.len() < TLS_REQUEST_BYTES {
        return Err(no_tls());
    }
    login[1] |= TLS_FLAG;
    write(&mut server, 1, &login[..TLS_REQUEST_BYTES]).await?;
    let mut server = connector.secure(server, host, &[]).await?;
    write(&mut server, 2, &login).await?;
    loop {
        let (number, packet) = read(&mut server).await?;
        let next = number.wrapping_add(1);
        // The driver, which knows of no TLS, would ask for an RSA key that the server does not send here.
        if packet == SEND_PASSWORD {
            write(&mut server, next, &[password.as_bytes(), &[0]].concat()).await?;
            continue;
        }
        write(&mut driver, number, &packet).await?;
        match packet.first() {
            Some(&OK) => return Ok(Some((driver, server))),
            Some(&ERROR) => return Ok(None),
            Some(&SWITCH_METHOD) => write(&mut server, next, &read(&mut driver).await?.1).await?,
            _ => {}
        }
    }
}

/// A packet's number and its payload.
async fn read(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    let header = socket.read_u32_le().await?;
    let mut payload = vec![0; (header & 0xFF_FFFF) as usize];
    socket.read_exact(&mut payload).await?;
    Ok(((header >> 24) as u8, payload))
}

async fn write(
    socket: &mut (impl AsyncWrite + Unpin),
    number: u8,
    payload: &[u8],
) -> io::Result<()> {
    let header = (payload.len() as u32 | u32::from(number) << 24).to_le_bytes();
    socket.write_all(&[&header, payload].concat()).await?;
    socket.flush().await
}
