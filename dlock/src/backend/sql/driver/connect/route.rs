//! What connecting to either database has in common.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::backend::login::{Login, Secret};
use crate::backend::tls::{Mode, Tls};
use crate::backend::{StoreError, StoreErrorKind};

/// Parameters with which other clients tune their own pools and sessions. They come with a URL that the
/// application shares, and mean nothing for dlock's connections.
#[rustfmt::skip]
pub const POOL_PARAMETERS: &[&str] = &[
    // sqlx
    "statement-cache-capacity",
    // Prisma
    "connection_limit", "pool_timeout", "connect_timeout", "socket_timeout", "statement_cache_size",
    "max_connection_lifetime", "max_idle_connection_lifetime",
    // Rails
    "pool", "timeout", "encoding", "reconnect", "prepared_statements",
    // JDBC and Node
    "connecttimeout", "sockettimeout", "timezone",
];

/// Chooses between sqlx's own TLS and the tunnel.
pub struct Route {
    /// Present if the tunnel may be needed.
    #[cfg(all(unix, feature = "tls"))]
    connector: Option<crate::backend::tls::Connector>,
    uses_tunnel: AtomicBool,
    /// Whether a certificate that sqlx refuses may be the one in `tls_ca`.
    may_be_pinned: bool,
}

/// What the tunnel needs. There is none where it cannot be built.
#[cfg(all(unix, feature = "tls"))]
pub type Connector = crate::backend::tls::Connector;
#[cfg(not(all(unix, feature = "tls")))]
pub enum Connector {}

impl Route {
    pub fn new(tls: &Tls, needs_tunnel: bool) -> Result<Self, StoreError> {
        if needs_tunnel && !cfg!(unix) {
            return Err(StoreError::config(
                "`channel_binding=require` and `tls_server_name` need a system with Unix sockets",
            ));
        }
        // For `verify-ca` alone, sqlx asks rustls for the process's provider, and rustls panics if none is
        // installed and two are compiled in. One that the application has installed stays.
        #[cfg(feature = "tls")]
        #[allow(deprecated, reason = "it is the provider that sqlx uses for the rest")]
        if tls.mode == Mode::VerifyCa {
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        let may_be_pinned = tls.ca.is_some() && tls.mode >= Mode::VerifyCa;
        Ok(Self {
            #[cfg(all(unix, feature = "tls"))]
            connector: (needs_tunnel || may_be_pinned)
                .then(|| Connector::new(tls))
                .transpose()?,
            uses_tunnel: needs_tunnel.into(),
            may_be_pinned,
        })
    }

    /// The tunnel leads only to servers on TCP.
    pub async fn open<'a, T, F: Future<Output = sqlx::Result<T>>>(
        &'a self,
        is_tcp: bool,
        direct: impl Future<Output = sqlx::Result<T>>,
        tunneled: impl FnOnce(&'a Connector) -> F,
    ) -> sqlx::Result<T> {
        #[cfg(all(unix, feature = "tls"))]
        let connector = self.connector.as_ref();
        #[cfg(not(all(unix, feature = "tls")))]
        let connector: Option<&Connector> = None;
        let Some(connector) = connector.filter(|_| is_tcp) else {
            return direct.await;
        };
        if !self.uses_tunnel.load(Relaxed) {
            match direct.await {
                Err(error) if self.may_be_pinned && is_refused_certificate(&error) => {}
                outcome => return outcome,
            }
        }
        let connection = tunneled(connector).await?;
        self.uses_tunnel.store(true, Relaxed);
        Ok(connection)
    }
}

fn is_refused_certificate(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Io(error) if error.kind() == ErrorKind::InvalidData)
}

pub async fn secret(login: &Login) -> sqlx::Result<Secret> {
    login.secret().await.map_err(|error| match error.kind() {
        StoreErrorKind::Unavailable => io::Error::other(error).into(),
        _ => sqlx::Error::Configuration(error.into()),
    })
}

/// Of the failures of several servers, the one that says most.
pub fn most_telling(failures: Vec<sqlx::Error>) -> sqlx::Error {
    let is_outage =
        |error: &sqlx::Error| matches!(error, sqlx::Error::Io(_)) && !is_refused_certificate(error);
    let telling = failures.into_iter().min_by_key(is_outage);
    telling
        .unwrap_or_else(|| io::Error::new(ErrorKind::TimedOut, "it did not answer in time").into())
}
