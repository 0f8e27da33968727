//! TLS for the servers in the URL, and for those that they name.

use tokio::net::TcpStream;

use super::address::Address;
use super::socket::MovableSocket;
use crate::backend::tls::{self, Mode, Parameters};
use crate::backend::{StoreError, StoreUrl};

pub(super) struct Tls {
    #[cfg(feature = "tls")]
    connector: tls::Connector,
    /// The hosts in the URL.
    #[cfg_attr(not(feature = "tls"), allow(dead_code))]
    listed: Vec<String>,
}

impl Tls {
    pub fn from_url(url: &mut StoreUrl, secure: bool) -> Result<Option<Self>, StoreError> {
        let mut parameters = Parameters::take(url)?;
        if secure && url.is_marked_insecure {
            parameters.mode = parameters.mode.max(Some(Mode::Unverified));
        }
        let secure_scheme = if url.scheme == "redlock" {
            "redlocks"
        } else {
            "rediss"
        };
        let new = |_tls: tls::Tls| {
            Ok(Self {
                #[cfg(feature = "tls")]
                connector: tls::Connector::new(&_tls)?,
                listed: url.hosts.iter().map(|host| host.name.clone()).collect(),
            })
        };
        parameters
            .for_scheme(secure, secure_scheme)?
            .map(new)
            .transpose()
    }

    /// A cluster or a Sentinel often names its servers by address, under a certificate for the host in the
    /// URL. Whoever has that certificate is trusted already, so it serves for those servers too.
    #[cfg(feature = "tls")]
    pub async fn secure(
        &self,
        address: &Address,
        host: &str,
        socket: MovableSocket<TcpStream>,
    ) -> Result<tokio_rustls::client::TlsStream<MovableSocket<TcpStream>>, StoreError> {
        let is_listed = self.listed.iter().any(|listed| listed == host);
        let other_names = if is_listed { &[][..] } else { &self.listed };
        let secured = self.connector.secure(socket, host, other_names).await;
        secured.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => {
                let message = format!("TLS with Redis at {address} failed: {error}");
                StoreError::with_source(crate::backend::StoreErrorKind::Config, message, error)
            }
            _ => super::errors::unreachable(address, error),
        })
    }

    #[cfg(not(feature = "tls"))]
    pub async fn secure(
        &self,
        _: &Address,
        _: &str,
        _: MovableSocket<TcpStream>,
    ) -> Result<TcpStream, StoreError> {
        unreachable!("a URL with TLS is refused without the `tls` feature")
    }
}
