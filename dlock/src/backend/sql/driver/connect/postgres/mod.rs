//! Connecting to PostgreSQL. Of several servers, the one that takes writes is used.

mod url;

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgRow};
use sqlx::{ConnectOptions, Executor, PgConnection, Row};

use self::url::{Server, Settings, is_socket};
use super::route::{self, Connector, Route};
use crate::backend::race::first_to_connect;
use crate::backend::{REQUEST_TIMEOUT, StoreError, StoreUrl};

pub struct Postgres {
    settings: Settings,
    route: Route,
    /// The server that was last the primary. It is tried first.
    primary: AtomicUsize,
}

impl Postgres {
    pub fn parse(url: &mut StoreUrl) -> Result<Self, StoreError> {
        let settings = Settings::parse(url)?;
        let needs_tunnel = settings.binds_channel || settings.tls.server_name.is_some();
        Ok(Self {
            route: Route::new(&settings.tls, needs_tunnel)?,
            settings,
            primary: AtomicUsize::new(0),
        })
    }

    /// Opens a session that starts with these settings.
    pub async fn connect(&self, session: &[(&str, &str)]) -> sqlx::Result<PgConnection> {
        self.open(session).await
    }

    /// Opens a session for `LISTEN`. It does not reconnect.
    pub async fn listener(&self) -> sqlx::Result<PgListener> {
        self.open(&[]).await
    }

    async fn open<S: Session>(&self, session: &[(&str, &str)]) -> sqlx::Result<S> {
        let secret = &route::secret(&self.settings.login).await?;
        let servers = &self.settings.servers;
        let connect = |index: usize| async move {
            let mut options = servers[index].options.clone();
            // PgBouncer refuses even an empty list.
            if !session.is_empty() {
                options = options.options(session.iter().copied());
            }
            if let Some(user) = &secret.user {
                options = options.username(user);
            }
            if let Some(password) = &secret.password {
                options = options.password(password);
            }
            let is_tcp = !is_socket(&options);
            let direct = S::open(options.clone());
            let tunneled = |connector| self.tunneled(connector, &servers[index], options);
            let mut session = self.route.open(is_tcp, direct, tunneled).await?;
            if servers.len() > 1
                && session
                    .ask("SHOW transaction_read_only")
                    .await?
                    .try_get::<&str, _>(0)?
                    != "off"
            {
                return Err(io::Error::other("no server in the URL takes writes").into());
            }
            self.primary.store(index, Relaxed);
            Ok(session)
        };
        let first = self.primary.load(Relaxed);
        let connected = first_to_connect(servers.len(), first, REQUEST_TIMEOUT, connect).await;
        connected.map_err(route::most_telling)
    }

    #[cfg(all(unix, feature = "tls"))]
    async fn tunneled<S: Session>(
        &self,
        connector: &Connector,
        server: &Server,
        options: PgConnectOptions,
    ) -> sqlx::Result<S> {
        use super::tunnel::{Tunnel, postgres::Destination};

        let destination = Destination {
            host: server.options.get_host(),
            address: server.address,
            port: options.get_port(),
            binds_channel: self.settings.binds_channel,
        };
        let tunnel = Tunnel::bind(&format!(".s.PGSQL.{}", destination.port))?;
        let local = options
            .socket(tunnel.folder())
            .ssl_mode(sqlx::postgres::PgSslMode::Disable);
        tunnel
            .carry(S::open(local), |driver| {
                destination.handshake(driver, connector)
            })
            .await
    }

    #[cfg(not(all(unix, feature = "tls")))]
    async fn tunneled<S>(
        &self,
        connector: &Connector,
        _: &Server,
        _: PgConnectOptions,
    ) -> sqlx::Result<S> {
        match *connector {}
    }
}

/// sqlx cannot make a listener out of a connection, so each is opened in its own way.
trait Session: Sized + Send {
    fn open(options: PgConnectOptions) -> BoxFuture<'static, sqlx::Result<Self>>;

    fn ask(&mut self, query: &'static str) -> BoxFuture<'_, sqlx::Result<PgRow>>;
}

impl Session for PgConnection {
    fn open(options: PgConnectOptions) -> BoxFuture<'static, sqlx::Result<Self>> {
        Box::pin(async move { options.connect().await })
    }

    fn ask(&mut self, query: &'static str) -> BoxFuture<'_, sqlx::Result<PgRow>> {
        self.fetch_one(query)
    }
}

impl Session for PgListener {
    fn open(options: PgConnectOptions) -> BoxFuture<'static, sqlx::Result<Self>> {
        Box::pin(async move {
            let pool = PgPoolOptions::new()
                .max_connections(1)
                .max_lifetime(None)
                .idle_timeout(None)
                .connect_lazy_with(options);
            let mut listener = Self::connect_with(&pool).await?;
            listener.eager_reconnect(false);
            Ok(listener)
        })
    }

    fn ask(&mut self, query: &'static str) -> BoxFuture<'_, sqlx::Result<PgRow>> {
        self.fetch_one(query)
    }
}
