//! Decides whether a server's certificate is to be trusted.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::Mode;

#[derive(Clone, Debug)]
pub(super) struct Verifier {
    pub mode: Mode,
    pub roots: Arc<RootCertStore>,
    /// The certificates in `tls_ca`, which a server may show as its own.
    pub pinned: Arc<[CertificateDer<'static>]>,
    /// Names that do as well as the one that was asked for.
    pub other_names: Vec<ServerName<'static>>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let trusted = Ok(ServerCertVerified::assertion());
        if self.mode < Mode::VerifyCa {
            return trusted;
        }
        let parsed = ParsedCertificate::try_from(shown)?;
        let (roots, algorithms) = (&self.roots, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        ) {
            // `openssl req -x509` makes an authority's certificate. webpki refuses that from a server, once
            // it has checked the dates. Its name does not matter: its key could sign for any name.
            Err(error) if is_authority(&error) && self.pinned.contains(shown) => return trusted,
            outcome => outcome?,
        }
        let is_for = |name| verify_server_name(&parsed, name);
        if self.mode == Mode::VerifyFull
            && !self.other_names.iter().any(|name| is_for(name).is_ok())
        {
            is_for(name)?;
        }
        trusted
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Whether the server showed an authority's certificate as its own.
pub(super) fn is_authority(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else {
        return false;
    };
    matches!(
        other.0.downcast_ref(),
        Some(webpki::Error::CaUsedAsEndEntity)
    )
}
