//! The TLS parameters of a URL, in dlock's spelling and in those of the databases' own clients.

use std::fs::File;

use crate::backend::{StoreError, StoreUrl};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Tls {
    /// `None` leaves the driver's default, which is to use TLS, unchecked, if it is offered.
    pub mode: Option<TlsMode>,
    pub ca: Option<String>,
    /// A certificate and its key.
    pub identity: Option<(String, String)>,
}

impl Tls {
    pub fn take(url: &mut StoreUrl) -> Result<Self, StoreError> {
        let mode = take_one(url, &["sslmode", "ssl-mode"])?;
        let mode = mode
            .map(|(name, mode)| parse_mode(name, &mode))
            .transpose()?;
        let ca = ["tls_ca", "sslrootcert", "ssl-root-cert", "ssl-ca", "sslca"];
        let ca = take_file(url, &ca)?;
        let cert = take_file(url, &["tls_cert", "sslcert", "ssl-cert"])?;
        let key = take_file(url, &["tls_key", "sslkey", "ssl-key"])?;
        if cert.is_some() != key.is_some() {
            return Err(StoreError::config(
                "the URL must give a client certificate (`tls_cert`) and its key (`tls_key`) together",
            ));
        }

        let has_files = ca.is_some() || cert.is_some();
        let mode = match mode {
            None if has_files => Some(TlsMode::VerifyFull),
            Some(TlsMode::Disable | TlsMode::Prefer) if has_files => {
                return Err(StoreError::config(
                    "the URL names certificates, but its `sslmode` allows a connection without TLS; \
                     remove one or the other",
                ));
            }
            // As libpq does.
            Some(TlsMode::Require) if ca.is_some() => Some(TlsMode::VerifyCa),
            mode => mode,
        };
        if mode >= Some(TlsMode::Require) && !cfg!(feature = "tls") {
            return Err(StoreError::config("TLS needs dlock's `tls` Cargo feature"));
        }
        let identity = cert.zip(key);
        Ok(Self { mode, ca, identity })
    }
}

/// For `verify-ca` alone, sqlx asks rustls for the process's provider, and rustls panics if none is
/// installed and two are compiled in. One that the application has installed stays.
pub fn prepare_verify_ca() {
    #[cfg(feature = "tls")]
    #[allow(deprecated, reason = "it is the provider that sqlx uses for the rest")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

fn parse_mode(name: &str, text: &str) -> Result<TlsMode, StoreError> {
    match &*text.to_ascii_lowercase().replace('_', "-") {
        "disable" | "disabled" => Ok(TlsMode::Disable),
        "allow" | "prefer" | "preferred" => Ok(TlsMode::Prefer),
        "require" | "required" => Ok(TlsMode::Require),
        "verify-ca" => Ok(TlsMode::VerifyCa),
        "verify-full" | "verify-identity" => Ok(TlsMode::VerifyFull),
        _ => Err(StoreError::config(format!(
            "the URL parameter `{name}` must be disable, prefer, require, verify-ca or verify-full"
        ))),
    }
}

/// Takes a parameter that has several spellings, with the one that was used.
fn take_one(
    url: &mut StoreUrl,
    names: &[&'static str],
) -> Result<Option<(&'static str, String)>, StoreError> {
    let given = names
        .iter()
        .filter_map(|&name| Some((name, url.take(name)?)));
    let mut given: Vec<_> = given.collect();
    if let [(first, _), (second, _), ..] = given[..] {
        return Err(StoreError::config(format!(
            "the URL has both `{first}` and `{second}`, which mean the same"
        )));
    }
    Ok(given.pop())
}

fn take_file(url: &mut StoreUrl, names: &[&'static str]) -> Result<Option<String>, StoreError> {
    let check = |(name, path): (&str, String)| match File::open(&path) {
        Ok(_) => Ok(path),
        Err(error) => Err(StoreError::config(format!(
            "the file of the URL parameter `{name}` cannot be read: {error}"
        ))),
    };
    take_one(url, names)?.map(check).transpose()
}
