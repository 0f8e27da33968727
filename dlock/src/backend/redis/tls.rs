//! TLS, with a provider of its own so that the process needs no default one.

use crate::backend::url::invalid;
use crate::backend::{StoreError, StoreUrl};

pub(super) use self::imp::Tls;

/// The paths of PEM files.
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
struct Files {
    authority: Option<String>,
    identity: Option<(String, String)>,
}

impl Tls {
    pub fn from_url(url: &mut StoreUrl, secure: bool) -> Result<Option<Self>, StoreError> {
        let authority = url.take("tls_ca");
        let identity = match (url.take("tls_cert"), url.take("tls_key")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(invalid("needs both `tls_cert` and `tls_key`, or neither")),
        };
        if !secure && (authority.is_some() || identity.is_some()) {
            return Err(invalid(
                "has TLS parameters but a scheme without TLS; use rediss or redlocks",
            ));
        }
        let files = Files {
            authority,
            identity,
        };
        secure.then(|| Self::new(files)).transpose()
    }
}

#[cfg(feature = "tls")]
mod imp {
    use std::fmt::Display;
    use std::sync::Arc;

    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
    use rustls::{ClientConfig, RootCertStore};
    use tokio::net::TcpStream;
    use tokio_rustls::TlsConnector;

    use super::{Files, StoreError};
    use crate::backend::StoreErrorKind;
    use crate::backend::redis::address::Address;
    use crate::backend::redis::errors;

    pub(in crate::backend::redis) struct Tls(TlsConnector);

    impl Tls {
        pub(super) fn new(files: Files) -> Result<Self, StoreError> {
            let mut roots = RootCertStore::empty();
            match files.authority {
                Some(path) => {
                    for certificate in certificates(&path, "tls_ca")? {
                        roots.add(certificate).map_err(unusable("tls_ca"))?;
                    }
                }
                None => {
                    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                }
            }
            #[allow(deprecated, reason = "the other provider needs a large C build")]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let builder = ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()
                .map_err(|error| StoreError::config(format!("TLS cannot start: {error}")))?
                .with_root_certificates(roots);
            let config = match files.identity {
                None => builder.with_no_client_auth(),
                Some((certificate, key)) => {
                    let chain = certificates(&certificate, "tls_cert")?;
                    let key = PrivateKeyDer::from_pem_file(key).map_err(unusable("tls_key"))?;
                    let config = builder.with_client_auth_cert(chain, key);
                    config.map_err(unusable("tls_key"))?
                }
            };
            Ok(Self(Arc::new(config).into()))
        }

        pub async fn secure(
            &self,
            address: &Address,
            host: &str,
            socket: TcpStream,
        ) -> Result<tokio_rustls::client::TlsStream<TcpStream>, StoreError> {
            let name = ServerName::try_from(host.to_owned())
                .map_err(|_| StoreError::config(format!("{address} is no name for TLS")))?;
            match self.0.connect(name, socket).await {
                Ok(stream) => Ok(stream),
                Err(error) if error.get_ref().is_some_and(|e| e.is::<rustls::Error>()) => {
                    let message = format!("TLS with Redis at {address} failed: {error}");
                    Err(StoreError::with_source(
                        StoreErrorKind::Config,
                        message,
                        error,
                    ))
                }
                Err(error) => Err(errors::unreachable(address, error)),
            }
        }
    }

    fn certificates(
        path: &str,
        parameter: &'static str,
    ) -> Result<Vec<CertificateDer<'static>>, StoreError> {
        let found: Vec<_> = CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(unusable(parameter))?;
        match found.is_empty() {
            true => Err(unusable(parameter)("it holds no PEM certificate")),
            false => Ok(found),
        }
    }

    fn unusable<E: Display>(parameter: &'static str) -> impl Fn(E) -> StoreError {
        move |error| StoreError::config(format!("the file in `{parameter}` is unusable: {error}"))
    }
}

#[cfg(not(feature = "tls"))]
mod imp {
    use tokio::net::TcpStream;

    use super::{Files, StoreError};
    use crate::backend::redis::address::Address;

    pub(in crate::backend::redis) enum Tls {}

    impl Tls {
        pub(super) fn new(_: Files) -> Result<Self, StoreError> {
            Err(StoreError::config("TLS needs dlock's `tls` Cargo feature"))
        }

        pub async fn secure(
            &self,
            _: &Address,
            _: &str,
            _: TcpStream,
        ) -> Result<TcpStream, StoreError> {
            match *self {}
        }
    }
}
