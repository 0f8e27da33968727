//! Opens a session with the ensemble.

use std::time::Duration;

use zookeeper_client::{Acls, Client, Connector, Error};

use super::error::translate;
use crate::backend::queue::Result;
use crate::backend::queue::settings::{Settings, invalid};
use crate::backend::race::first_to_connect;
use crate::backend::{REQUEST_TIMEOUT, StoreError};

/// How long a server may be silent before the driver tries another. The driver pings after three eighths of
/// this, which must be over a second.
const SILENCE: Duration = Duration::from_secs(3);

pub(super) struct Dialer {
    settings: Settings,
    connector: Connector,
}

impl Dialer {
    pub fn new(settings: Settings) -> Result<Self> {
        settings.login.user.as_deref().map(check_user).transpose()?;
        let connector = Client::connector()
            .with_fail_eagerly()
            .with_connection_timeout(SILENCE);
        #[cfg(feature = "tls")]
        let connector = match &settings.tls {
            Some(tls) => connector.with_tls(tls::options(tls)?),
            None => connector,
        };
        Ok(Self {
            settings,
            connector,
        })
    }

    /// Also returns who may touch the nodes that the session makes: only its user, if it has one.
    pub async fn connect(&self, length: Duration) -> Result<(Client, Acls<'static>)> {
        let mut connector = self.connector.clone().with_session_timeout(length);
        let mut acls = Acls::anyone_all();
        if let Some((user, password)) = self.settings.user_and_password().await? {
            check_user(&user)?;
            connector = connector.with_auth("digest", format!("{user}:{password}").as_bytes());
            acls = Acls::creator_all();
        }
        let scheme = if self.settings.tls.is_some() {
            "tcp+tls"
        } else {
            "tcp"
        };
        let endpoints = self
            .settings
            .addresses
            .iter()
            .map(|address| format!("{scheme}://{address}"));
        let endpoints = endpoints.collect::<Vec<_>>().join(",");
        let connect = |_| connector.clone().connect(&endpoints);
        match first_to_connect(1, 0, REQUEST_TIMEOUT, connect)
            .await
            .map_err(|mut errors| errors.pop())
        {
            Ok(client) => Ok((client, acls)),
            Err(Some(error)) => Err(self.explain(error).await),
            Err(None) => Err(StoreError::timed_out()),
        }
    }

    async fn explain(&self, error: Error) -> StoreError {
        #[cfg(feature = "tls")]
        if let (Error::NoHosts, Some(tls)) = (&error, &self.settings.tls) {
            return tls::diagnose(tls, &self.settings.addresses[0]).await;
        }
        translate(error)
    }
}

fn check_user(user: &str) -> Result<()> {
    match user.contains(':') {
        true => Err(invalid(
            "has a user name with a colon, which ZooKeeper would cut it at",
        )),
        false => Ok(()),
    }
}

/// The driver does its own handshakes, takes no verifier, and does not say why one failed.
#[cfg(feature = "tls")]
mod tls {
    use std::io::ErrorKind;

    use tokio::net::TcpStream;
    use tokio::time::timeout;
    use zookeeper_client::TlsOptions;

    use super::{REQUEST_TIMEOUT, Result, StoreError, invalid};
    use crate::backend::tls::{Connector, Mode, Tls};

    const LIMITS: &str = "ZooKeeper's driver trusts only a certificate for the host in the URL, \
        signed by a separate authority in `tls_ca`";

    pub fn options(tls: &Tls) -> Result<TlsOptions> {
        if tls.mode != Mode::VerifyFull || tls.server_name.is_some() {
            return Err(invalid(format!(
                "cannot have `tls_verify` or `tls_server_name`: {LIMITS}"
            )));
        }
        // The driver takes no provider but the process's, and panics if it cannot tell which that is.
        // It brings this one along. A provider that is already installed stays.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let ca = tls
            .ca
            .as_ref()
            .ok_or_else(|| invalid("needs `tls_ca` for zks://"))?;
        let options = TlsOptions::new().with_pem_ca(ca);
        let options = match &tls.identity {
            Some((cert, key)) => options.and_then(|options| options.with_pem_identity(cert, key)),
            None => options,
        };
        options.map_err(|error| invalid(format!("names a PEM file that is of no use: {error}")))
    }

    /// Repeats a handshake to learn why it failed.
    pub async fn diagnose(tls: &Tls, address: &str) -> StoreError {
        let host = address
            .rsplit_once(':')
            .unwrap_or_default()
            .0
            .trim_matches(['[', ']']);
        if let Ok(connector) = Connector::new(tls).map(Connector::without_pinning)
            && let handshake = async {
                connector
                    .secure(TcpStream::connect(address).await?, host, &[])
                    .await
            }
            && let Ok(Err(error)) = timeout(REQUEST_TIMEOUT, handshake).await
            && error.kind() == ErrorKind::InvalidData
        {
            return StoreError::config(format!(
                "TLS with ZooKeeper at {address} failed: {error} ({LIMITS})"
            ));
        }
        StoreError::unavailable(
            "no ZooKeeper server completed a TLS handshake; if one is up, check its port and the certificates",
        )
    }
}
