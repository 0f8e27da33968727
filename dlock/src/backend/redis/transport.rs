//! Sockets, and connections that are logged in.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::address::Address;
use super::login::{Auth, Login};
use super::multiplexer::{Multiplexer, Requests};
use super::resp::{Command, FromValue, Value, command, parse};
use super::socket::MovableSocket;
use super::tls::Tls;
use super::{Shared, errors};
use crate::backend::{REQUEST_TIMEOUT, StoreError};

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(super) type Stream = Box<dyn Socket>;

pub(super) async fn dial(address: &Address, tls: Option<&Tls>) -> Result<Stream, StoreError> {
    let unreachable = |error| errors::unreachable(address, error);
    let mut is_securing = false;
    let dial = async {
        match address {
            Address::Tcp { host, port } => {
                let socket = TcpStream::connect((host.as_str(), *port)).await;
                let socket = socket.map_err(unreachable)?;
                socket.set_nodelay(true).map_err(unreachable)?;
                let socket = MovableSocket::new(socket);
                is_securing = tls.is_some();
                match tls {
                    Some(tls) => Ok(Box::new(tls.secure(address, host, socket).await?) as Stream),
                    None => Ok(Box::new(socket) as Stream),
                }
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                let socket = tokio::net::UnixStream::connect(path).await;
                Ok(Box::new(MovableSocket::new(socket.map_err(unreachable)?)) as Stream)
            }
            #[cfg(not(unix))]
            Address::Unix(_) => Err(StoreError::config("this system has no Unix sockets")),
        }
    };
    let dialled = timeout(REQUEST_TIMEOUT, dial).await;
    dialled.map_err(|_| match is_securing {
        true => StoreError::unavailable(format!(
            "Redis at {address} did not answer the TLS handshake in time; check that this is its TLS port"
        )),
        false => errors::silent(address),
    })?
}

/// A connection for commands. It closes when it is dropped.
pub(super) struct Connection {
    requests: Arc<Requests>,
    _login_renewals: AbortOnDropHandle<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.requests.close();
    }
}

impl Connection {
    /// `on_close` is called if the server or the network ends the connection.
    pub async fn open(
        shared: &Shared,
        address: &Address,
        login: &Login,
        on_close: impl FnOnce() + Send + 'static,
    ) -> Result<Self, StoreError> {
        let auth = login.auth().await?;
        let stream = dial(address, shared.config.tls.as_ref()).await?;
        let (requests, multiplexer) = Multiplexer::new(address.clone(), stream);
        shared.context.spawn_on_driver(async {
            if multiplexer.await.is_err() {
                on_close();
            }
        });
        let expires = auth.as_ref().and_then(|auth| auth.expires);
        let renewals = login.clone().renew(requests.clone(), expires);
        let connection = Self {
            requests,
            _login_renewals: AbortOnDropHandle::new(tokio::spawn(renewals)),
        };
        connection.log_in(login, auth).await?;
        Ok(connection)
    }

    pub fn address(&self) -> &Address {
        &self.requests.address
    }

    /// One reply for each command, the server's errors among them.
    pub fn send(
        &self,
        commands: &[Command],
    ) -> impl Future<Output = Result<Vec<Value>, StoreError>> {
        self.requests.send(commands)
    }

    /// As [`send`](Self::send), for a fixed number of commands.
    pub async fn ask<const N: usize>(
        &self,
        commands: [Command; N],
    ) -> Result<[Value; N], StoreError> {
        let replies = self.send(&commands).await?;
        replies.try_into().map_err(|_| errors::unexpected_reply())
    }

    /// A reply as `T`, or the server's error.
    pub fn expect<T: FromValue>(&self, reply: Value) -> Result<T, StoreError> {
        match reply {
            Value::Error(text) => Err(errors::from_server(self.address(), &text)),
            reply => parse(reply),
        }
    }

    async fn log_in(&self, login: &Login, auth: Option<Auth>) -> Result<(), StoreError> {
        let address = self.address();
        if let Some(auth) = auth
            && let [Value::Error(text)] = self.ask([auth.command]).await?
        {
            return Err(match text.contains("without any password configured") {
                true => StoreError::config(format!(
                    "Redis at {address} has no password, and the URL gives one"
                )),
                false => login.refused(address),
            });
        }
        let database = login.database.to_string();
        if login.database != 0
            && let [Value::Error(text)] = self.ask([command(&["SELECT", &database])]).await?
        {
            return Err(match text {
                text if text.contains("DB index") || text.contains("cluster mode") => {
                    StoreError::config(format!("Redis at {address} has no database {database}"))
                }
                text => errors::from_server(address, &text),
            });
        }
        Ok(())
    }
}
