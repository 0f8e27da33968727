//! Sockets that are logged in, and requests that give up on silence.

use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use super::address::Address;
use super::login::{Auth, Login};
use super::socket::MovableSocket;
use super::tls::Tls;
use super::{Shared, errors};
use crate::backend::{REQUEST_TIMEOUT, StoreError};

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(super) type Stream = Box<dyn Socket>;

pub(super) async fn dial(address: &Address, tls: Option<&Tls>) -> Result<Stream, StoreError> {
    let unreachable = |error| errors::unreachable(address, error);
    let dial = async {
        match address {
            Address::Tcp { host, port } => {
                let socket = TcpStream::connect((host.as_str(), *port)).await;
                let socket = socket.map_err(unreachable)?;
                socket.set_nodelay(true).map_err(unreachable)?;
                let socket = MovableSocket::new(socket);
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
    (timeout(REQUEST_TIMEOUT, dial).await).map_err(|_| errors::silent(address))?
}

pub(super) fn command(words: &[&str]) -> Cmd {
    let mut command = Cmd::new();
    command.arg(words);
    command
}

pub(super) fn parse<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    T::from_redis_value(reply).map_err(|_| errors::unexpected_reply())
}

/// A connection for commands. Clones share it, and it closes with the last of them.
#[derive(Clone)]
pub(super) struct Connection {
    commands: MultiplexedConnection,
    open: Arc<OpenConnection>,
}

struct OpenConnection {
    address: Address,
    _io: DropGuard,
    _login_renewals: AbortOnDropHandle<()>,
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
        let silent_setup = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (commands, io) = MultiplexedConnection::new_with_config(&silent_setup, stream, config)
            .await
            .map_err(|error| errors::unreachable(address, error))?;
        let renewals = login.clone().renew(
            commands.clone(),
            auth.as_ref().and_then(|auth| auth.expires),
        );
        let dropped = CancellationToken::new();
        let io = dropped.clone().run_until_cancelled_owned(io);
        shared.context.spawn_on_driver(async {
            if io.await.is_some() {
                on_close();
            }
        });
        let open = Arc::new(OpenConnection {
            address: address.clone(),
            _io: dropped.drop_guard(),
            _login_renewals: AbortOnDropHandle::new(tokio::spawn(renewals)),
        });
        let connection = Self { commands, open };
        connection.log_in(login, auth).await?;
        Ok(connection)
    }

    pub fn address(&self) -> &Address {
        &self.open.address
    }

    /// One reply for each command, the server's errors among them.
    pub async fn send(&self, pipeline: &Pipeline) -> Result<Vec<Value>, StoreError> {
        let mut commands = self.commands.clone();
        let replies = commands.send_packed_commands(pipeline, 0, pipeline.len());
        match timeout(REQUEST_TIMEOUT, replies).await {
            Ok(Ok(replies)) if replies.len() == pipeline.len() => Ok(replies),
            Ok(Ok(_)) => Err(errors::unexpected_reply()),
            Ok(Err(error)) => Err(errors::unreachable(self.address(), error)),
            Err(_) => Err(errors::silent(self.address())),
        }
    }

    /// As [`send`](Self::send), for a fixed number of commands.
    pub async fn ask<const N: usize>(&self, commands: [Cmd; N]) -> Result<[Value; N], StoreError> {
        let mut pipeline = Pipeline::with_capacity(N);
        for command in commands {
            pipeline.add_command(command);
        }
        let replies = self.send(&pipeline).await?;
        replies.try_into().map_err(|_| errors::unexpected_reply())
    }

    /// A reply as `T`, or the server's error.
    pub fn expect<T: FromRedisValue>(&self, reply: Value) -> Result<T, StoreError> {
        match reply {
            Value::ServerError(error) => Err(errors::from_server(
                self.address(),
                &errors::text_of(&error),
            )),
            reply => parse(reply),
        }
    }

    async fn log_in(&self, login: &Login, auth: Option<Auth>) -> Result<(), StoreError> {
        let address = self.address();
        if let Some(auth) = auth
            && let [Value::ServerError(error)] = self.ask([auth.command]).await?
        {
            return Err(match errors::text_of(&error) {
                text if text.starts_with("ERR max number") => errors::from_server(address, &text),
                _ => login.refused(address),
            });
        }
        let database = login.database.to_string();
        if login.database != 0
            && let [Value::ServerError(error)] = self.ask([command(&["SELECT", &database])]).await?
        {
            return Err(match errors::text_of(&error) {
                text if text.contains("DB index") || text.contains("cluster mode") => {
                    StoreError::config(format!("Redis at {address} has no database {database}"))
                }
                text => errors::from_server(address, &text),
            });
        }
        Ok(())
    }
}
