//! The parts of a URL that mean the same for both stores.

use super::Result;
use crate::backend::{StoreError, StoreUrl};

const MAX_PREFIX_BYTES: usize = 1024;

/// It has no `Debug`, since it holds a password and a key.
pub(super) struct Settings {
    /// `host:port`, at least one.
    pub addresses: Vec<String>,
    pub login: Option<(String, String)>,
    pub prefix: String,
    pub tls: Option<Tls>,
}

/// The contents of PEM files.
#[cfg_attr(not(feature = "tls"), expect(dead_code))]
pub(super) struct Tls {
    pub ca: Option<String>,
    /// A certificate and its key.
    pub identity: Option<(String, String)>,
}

impl Settings {
    /// `secure_scheme` is the one that turns TLS on.
    pub fn parse(url: &mut StoreUrl, default_port: u16, secure_scheme: &str) -> Result<Self> {
        if url.scheme.contains('+') {
            return Err(invalid(&format!(
                "scheme takes no `+`; for TLS, use {secure_scheme}://"
            )));
        }
        let prefix = url.take("prefix").unwrap_or_else(|| "lock:".into());
        let [ca, cert, key] = ["tls_ca", "tls_cert", "tls_key"].map(|name| (name, url.take(name)));
        url.finish()?;
        if url.hosts.is_empty() {
            return Err(invalid(&format!(
                "needs a host, as in {}://127.0.0.1:{default_port}",
                url.scheme
            )));
        }
        if url.path.len() + prefix.len() > MAX_PREFIX_BYTES {
            return Err(invalid(&format!(
                "has a path and prefix of more than {MAX_PREFIX_BYTES} bytes"
            )));
        }
        let tls = match url.scheme == secure_scheme {
            true if cfg!(not(feature = "tls")) => return Err(url.needs_feature("tls")),
            true => Some(Tls {
                ca: read(ca)?,
                identity: both(read(cert)?, read(key)?, "`tls_cert` and `tls_key`")?,
            }),
            false if [ca, cert, key].iter().any(|(_, path)| path.is_some()) => {
                return Err(invalid(&format!(
                    "has TLS parameters, which need {secure_scheme}://"
                )));
            }
            false => None,
        };
        Ok(Self {
            addresses: url
                .hosts
                .iter()
                .map(|host| host.address(default_port))
                .collect(),
            login: both(
                url.user.take(),
                url.password.take(),
                "a user and a password",
            )?,
            prefix,
            tls,
        })
    }
}

fn both<T>(first: Option<T>, second: Option<T>, what: &str) -> Result<Option<(T, T)>> {
    match first.is_some() == second.is_some() {
        true => Ok(first.zip(second)),
        false => Err(invalid(&format!("needs both or neither of {what}"))),
    }
}

fn read((name, path): (&str, Option<String>)) -> Result<Option<String>> {
    let text = path.map(std::fs::read_to_string).transpose();
    match text
        .map_err(|error| invalid(&format!("names a `{name}` that cannot be read: {error}")))?
    {
        Some(text) if !text.contains("-----BEGIN ") => {
            Err(invalid(&format!("names a `{name}` that is not a PEM file")))
        }
        text => Ok(text),
    }
}

pub(super) fn invalid(problem: &str) -> StoreError {
    StoreError::config(format!("the URL {problem}"))
}
