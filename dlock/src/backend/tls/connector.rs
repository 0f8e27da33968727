//! TLS handshakes, with a provider of their own so that the process needs no default one.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CertificateError, ClientConfig, Error, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::verifier::{Verifier, is_authority};
use super::{Mode, Tls};
use crate::backend::StoreError;
use crate::backend::url::invalid;

pub(crate) struct Connector {
    config: Arc<ClientConfig>,
    verifier: Verifier,
    server_name: Option<ServerName<'static>>,
}

impl Connector {
    /// It trusts the authorities in `tls_ca`, or else the system's.
    pub fn new(tls: &Tls) -> Result<Self, StoreError> {
        let mut roots = RootCertStore::empty();
        let pinned = tls.ca.as_ref().map(|pem| certificates(pem, "tls_ca"));
        let pinned = pinned.transpose()?.unwrap_or_default();
        for certificate in &pinned {
            roots.add(certificate.clone()).map_err(unusable("tls_ca"))?;
        }
        if pinned.is_empty() && tls.mode >= Mode::VerifyCa {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        #[allow(deprecated, reason = "the other provider needs a large C build")]
        let provider = rustls::crypto::ring::default_provider();
        let verifier = Verifier {
            mode: tls.mode,
            roots: roots.into(),
            pinned: pinned.into(),
            other_names: Vec::new(),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|error| StoreError::config(format!("TLS cannot start: {error}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier.clone()));
        let config = match &tls.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let chain = certificates(certificate, "tls_cert")?;
                // The parser's own words may quote the key.
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
                    .map_err(|_| unusable("tls_key")("it holds no unencrypted private key"))?;
                let config = builder.with_client_auth_cert(chain, key);
                config.map_err(unusable("tls_key"))?
            }
        };
        let server_name = tls
            .server_name
            .clone()
            .map(ServerName::try_from)
            .transpose();
        Ok(Self {
            config: config.into(),
            verifier,
            server_name: server_name
                .map_err(|_| invalid("parameter `tls_server_name` must be a host name"))?,
        })
    }

    /// For a driver that does its own handshakes.
    pub fn verifier(&self) -> Arc<dyn ServerCertVerifier> {
        Arc::new(self.verifier.clone())
    }

    /// For a driver that takes a whole configuration.
    pub fn config(&self) -> Arc<ClientConfig> {
        self.config.clone()
    }

    /// Secures a socket to `host`. Its certificate may be for one of `other_names` instead.
    ///
    /// A certificate that either side refuses is an error of kind `InvalidData`.
    pub async fn secure<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        host: &str,
        other_names: &[String],
    ) -> io::Result<TlsStream<S>> {
        let mut names: Vec<_> = match &self.server_name {
            Some(name) => vec![name.clone()],
            None => std::iter::once(host)
                .chain(other_names.iter().map(String::as_str))
                .filter_map(|name| ServerName::try_from(name.to_owned()).ok())
                .collect(),
        };
        // A name goes first, since the server is not told an address and may need to pick a certificate.
        names.sort_by_key(|name| !matches!(name, ServerName::DnsName(_)));
        let Some((name, other_names)) = names.split_first() else {
            return Err(refusal(
                "the host is no name that a certificate can have".into(),
            ));
        };
        let mut config = self.config.clone();
        if !other_names.is_empty() {
            let verifier = Verifier {
                other_names: other_names.to_vec(),
                ..self.verifier.clone()
            };
            Arc::make_mut(&mut config)
                .dangerous()
                .set_certificate_verifier(Arc::new(verifier));
        }
        let handshake = TlsConnector::from(config).connect(name.clone(), socket);
        handshake.await.map_err(with_advice)
    }

    /// A connector that trusts no more than a driver with rustls's own verifier does.
    pub fn without_pinning(mut self) -> Self {
        self.verifier.pinned = Arc::new([]);
        let verifier = self.verifier();
        Arc::make_mut(&mut self.config)
            .dangerous()
            .set_certificate_verifier(verifier);
        self
    }
}

fn with_advice(error: io::Error) -> io::Error {
    let advice = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(cause) if is_authority(cause) => {
            return refusal(
                "the server shows an authority's certificate as its own, and it is not trusted"
                    .into(),
            );
        }
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "name the server's authority with `tls_ca`"
        }
        Some(Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. })) => {
            "connect by a name that it is for, or give one as `tls_server_name`"
        }
        _ => return error,
    };
    refusal(format!("{error}; {advice}"))
}

fn refusal(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

fn certificates(pem: &str, name: &'static str) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(unusable(name)("it holds no certificate, or a damaged one")),
    }
}

fn unusable<E: Display>(name: &'static str) -> impl Fn(E) -> StoreError {
    move |error| StoreError::config(format!("the file in `{name}` is unusable: {error}"))
}
