//! `zk://`: a queue is the ephemeral sequential children of a container node.
//!
//! That is the layout of Curator's `InterProcessMutex`.

mod error;
mod layout;
mod parents;
mod reading;
mod session;
mod validity;
mod writing;

use std::sync::Arc;
use std::time::Duration;

use zookeeper_client::{Acls, Client, Connector};

use self::error::translate;
use self::layout::Layout;
use self::session::ZooSession;
use super::settings::{Settings, invalid};
use super::store::{Session, Store};
use super::{Queues, Result};
use crate::backend::{Backend, Context, REQUEST_TIMEOUT, StoreError, StoreUrl, async_trait};
use crate::clock::Moment;

/// How long a server may be silent before the driver tries another.
const SILENCE: Duration = REQUEST_TIMEOUT;

pub(in crate::backend) fn open(mut url: StoreUrl, context: Context) -> Result<Arc<dyn Backend>> {
    let settings = Settings::parse(&mut url, 2181, "zks")?;
    let mut connector = Client::connector()
        .with_fail_eagerly()
        .with_connection_timeout(SILENCE);
    if let Some((user, password)) = &settings.login {
        if user.contains(':') {
            return Err(invalid(
                "has a user name with a colon, which ZooKeeper would cut it at",
            ));
        }
        connector = connector.with_auth("digest", format!("{user}:{password}").as_bytes());
    }
    #[cfg(feature = "tls")]
    if let Some(tls) = &settings.tls {
        connector = connector.with_tls(tls_options(tls)?);
    }
    let scheme = if settings.tls.is_some() {
        "tcp+tls"
    } else {
        "tcp"
    };
    let endpoint = |address| format!("{scheme}://{address}");
    let ensemble = Ensemble {
        layout: Arc::new(Layout::new(&url.path, &settings.prefix)?),
        endpoints: settings.addresses.iter().map(endpoint).collect(),
        connector,
        private: settings.login.is_some(),
        secure: settings.tls.is_some(),
    };
    Ok(Queues::backend(ensemble, context))
}

#[cfg(feature = "tls")]
fn tls_options(tls: &super::settings::Tls) -> Result<zookeeper_client::TlsOptions> {
    // The driver takes no provider but the process's, and panics if it cannot tell which that is.
    // It brings this one along. A provider that is already installed stays.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let ca = tls
        .ca
        .as_ref()
        .ok_or_else(|| invalid("needs `tls_ca` for zks://"))?;
    let options = zookeeper_client::TlsOptions::new().with_pem_ca(ca);
    let options = match &tls.identity {
        Some((cert, key)) => options.and_then(|options| options.with_pem_identity(cert, key)),
        None => options,
    };
    options.map_err(|error| invalid(&format!("names a PEM file that is of no use: {error}")))
}

struct Ensemble {
    layout: Arc<Layout>,
    endpoints: Vec<String>,
    connector: Connector,
    /// Whether only this user may touch the nodes that it makes.
    private: bool,
    secure: bool,
}

#[async_trait]
impl Store for Ensemble {
    fn can_pin(&self) -> bool {
        false
    }

    async fn open(&self, length: Duration) -> Result<Box<dyn Session>> {
        let connector = self.connector.clone().with_session_timeout(length);
        let sent = Moment::now();
        // Long enough to get past one silent server.
        let patience = SILENCE * self.endpoints.len().min(2) as u32;
        let connecting =
            tokio::time::timeout(patience, connector.connect(&self.endpoints.join(","))).await;
        let client = match connecting.map_err(|_| StoreError::timed_out())? {
            Err(zookeeper_client::Error::NoHosts) if self.secure => {
                return Err(StoreError::unavailable(
                    "no ZooKeeper server completed a TLS handshake; if one is up, check its port \
                     and the certificates",
                ));
            }
            result => result.map_err(translate)?,
        };
        let acls = if self.private {
            Acls::creator_all()
        } else {
            Acls::anyone_all()
        };
        Ok(Box::new(ZooSession::new(
            client,
            self.layout.clone(),
            acls,
            sent,
        )))
    }
}
