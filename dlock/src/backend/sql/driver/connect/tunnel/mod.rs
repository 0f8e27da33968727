//! A private socket on which sqlx talks in the clear, while dlock does the TLS.
//!
//! Each tunnel takes one connection, and only from this process, since it lends the client's certificate to
//! whoever uses it.

#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "postgres")]
mod scram;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tokio::io::{copy, split};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_rustls::client::TlsStream;

/// Linux has sockets that are in no file system, and so work where all of those are read-only.
const IS_ABSTRACT: bool = cfg!(target_os = "linux");

/// The driver's socket and the server's, or `None` if the driver has been passed the server's refusal.
type Ends = Option<(UnixStream, TlsStream<TcpStream>)>;

pub struct Tunnel {
    listener: UnixListener,
    path: PathBuf,
}

impl Tunnel {
    pub fn bind(name: &str) -> io::Result<Self> {
        let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let folder = match IS_ABSTRACT {
            true => PathBuf::from(format!("\0dlock-{random:016x}")),
            false => std::env::temp_dir().join(format!("dlock-{random:016x}")),
        };
        if !IS_ABSTRACT {
            DirBuilder::new().mode(0o700).create(&folder)?;
        }
        let path = folder.join(name);
        let listener = UnixListener::bind(&path)?;
        Ok(Self { listener, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn folder(&self) -> &Path {
        self.path().parent().expect("it was joined to a folder")
    }

    /// Runs the driver's `connect` and dlock's `handshake` together. Bytes are then passed on until either
    /// side closes.
    pub async fn carry<T, F: Future<Output = sqlx::Result<Ends>>>(
        &self,
        connect: impl Future<Output = sqlx::Result<T>>,
        handshake: impl FnOnce(UnixStream) -> F,
    ) -> sqlx::Result<T> {
        let serve = async {
            if let Some((driver, server)) = handshake(self.accept().await?).await? {
                tokio::spawn(relay(driver, server));
            }
            Ok(())
        };
        let (connection, ()) = tokio::try_join!(connect, serve)?;
        Ok(connection)
    }

    async fn accept(&self) -> io::Result<UnixStream> {
        loop {
            let (socket, _) = self.listener.accept().await?;
            // A system that gives no process id has the private folder.
            let peer = socket.peer_cred()?.pid();
            if peer.map_or(!IS_ABSTRACT, |peer| {
                peer.cast_unsigned() == std::process::id()
            }) {
                return Ok(socket);
            }
        }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        if !IS_ABSTRACT {
            let _ = fs::remove_dir_all(self.folder());
        }
    }
}

async fn relay(mut driver: UnixStream, server: TlsStream<TcpStream>) {
    let (mut from_driver, mut to_driver) = driver.split();
    let (mut from_server, mut to_server) = split(server);
    // A silent server would never answer a half-close.
    tokio::select! {
        _ = copy(&mut from_driver, &mut to_server) => {}
        _ = copy(&mut from_server, &mut to_driver) => {}
    }
}

async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

fn no_tls() -> sqlx::Error {
    sqlx::Error::Tls("the server does not offer TLS".into())
}
