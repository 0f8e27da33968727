//! Opens a logged-in connection to one member.

use etcd_client::{Channel, Client, ConnectOptions, Error};
use tonic::transport::Endpoint;

use crate::backend::CONNECT_TIMEOUT;
use crate::backend::queue::Result;
use crate::backend::queue::settings::{Settings, invalid};

pub(super) struct Dialer {
    pub settings: Settings,
    endpoints: Vec<Endpoint>,
}

impl Dialer {
    pub fn new(settings: Settings) -> Result<Self> {
        let scheme = if settings.tls.is_some() {
            "https"
        } else {
            "http"
        };
        let endpoint = |address| {
            let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"));
            let endpoint =
                endpoint.map_err(|_| invalid("has a host that is no name or address"))?;
            Ok(endpoint.connect_timeout(CONNECT_TIMEOUT))
        };
        let endpoints = settings
            .addresses
            .iter()
            .map(endpoint)
            .collect::<Result<_>>()?;
        #[cfg(feature = "tls")]
        let endpoints = match &settings.tls {
            Some(tls) => secure(endpoints, tls)?,
            None => endpoints,
        };
        Ok(Self {
            settings,
            endpoints,
        })
    }

    pub fn member_count(&self) -> usize {
        self.endpoints.len()
    }

    /// The login is left out while the cluster has authentication off, so that clients can be given their
    /// passwords before it is turned on.
    pub async fn connect(
        &self,
        member: usize,
        login: Option<&(String, String)>,
    ) -> Result<Client, Error> {
        let channel = Channel::Tonic(self.endpoints[member].connect_lazy());
        let options = ConnectOptions::new()
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if let Some((user, password)) = login {
            let options = options.clone().with_user(user, password);
            match Client::from_channel(channel.clone(), Some(options)).await {
                Err(error) if says(&error, AUTH_IS_OFF) => {}
                outcome => return outcome,
            }
        }
        Client::from_channel(channel, Some(options)).await
    }
}

const AUTH_IS_OFF: &str = "authentication is not enabled";

/// Whether a connection that once worked needs a new login: the password has changed, or authentication has
/// been turned on or off.
pub(super) fn is_logged_out(error: &Error) -> bool {
    ["authentication failed", "user name is empty", AUTH_IS_OFF]
        .iter()
        .any(|words| says(error, words))
}

fn says(error: &Error, words: &str) -> bool {
    matches!(error, Error::GRpcStatus(status) if status.message().contains(words))
}

#[cfg(feature = "tls")]
fn secure(endpoints: Vec<Endpoint>, tls: &crate::backend::tls::Tls) -> Result<Vec<Endpoint>> {
    use tonic::transport::{ClientTlsConfig, Identity};

    let verifier = crate::backend::tls::Connector::new(tls)?.verifier();
    let mut config = ClientTlsConfig::new();
    if let Some((cert, key)) = &tls.identity {
        config = config.identity(Identity::from_pem(cert, key));
    }
    if let Some(name) = &tls.server_name {
        config = config.domain_name(name);
    }
    let secure = |endpoint: Endpoint| {
        let secured = endpoint.tls_config_with_verifier(config.clone(), verifier.clone());
        secured.map_err(|_| invalid("has a host that is no name that a certificate can have"))
    };
    endpoints.into_iter().map(secure).collect()
}
