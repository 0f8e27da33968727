//! The parts of a URL that mean the same for both stores.

use super::Result;
use crate::backend::StoreUrl;
use crate::backend::login::Login;
use crate::backend::tls::{Parameters, Tls};
pub(super) use crate::backend::url::invalid;

const MAX_PREFIX_BYTES: usize = 1024;

/// It has no `Debug`, since it holds a password and a key.
pub(super) struct Settings {
    /// `host:port`, at least one.
    pub addresses: Vec<String>,
    pub login: Login,
    pub prefix: String,
    pub tls: Option<Tls>,
}

impl Settings {
    /// `secure_scheme` is the one that turns TLS on.
    pub fn parse(url: &mut StoreUrl, default_port: u16, secure_scheme: &str) -> Result<Self> {
        if url.scheme.contains('+') {
            return Err(invalid(format!(
                "scheme takes no `+`; for TLS, use {secure_scheme}://"
            )));
        }
        let prefix = url.take("prefix").unwrap_or_else(|| "lock:".into());
        let tls = Parameters::take(url)?;
        let login = Login::take(url)?;
        url.finish()?;
        if url.hosts.is_empty() {
            return Err(invalid(format!(
                "needs a host, as in {}://127.0.0.1:{default_port}",
                url.scheme
            )));
        }
        if url.path.len() + prefix.len() > MAX_PREFIX_BYTES {
            return Err(invalid(format!(
                "has a path and prefix of more than {MAX_PREFIX_BYTES} bytes"
            )));
        }
        if login.is_half() {
            return Err(invalid("needs both or neither of a user and a password"));
        }
        Ok(Self {
            addresses: url
                .hosts
                .iter()
                .map(|host| host.address(default_port))
                .collect(),
            login,
            prefix,
            tls: tls.for_scheme(url.scheme == secure_scheme, secure_scheme)?,
        })
    }

    /// The login of the moment, if there is one.
    pub async fn user_and_password(&self) -> Result<Option<(String, String)>> {
        let secret = self.login.secret().await?;
        match (secret.user, secret.password) {
            (None, Some(_)) => Err(invalid(
                "has no user name, and the credentials callback gave none",
            )),
            (user, password) => Ok(user.zip(password)),
        }
    }
}
