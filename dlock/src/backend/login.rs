//! Who dlock logs in as. Each store asks again whenever it connects, so a password can change.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::url::invalid;
use super::{REQUEST_TIMEOUT, StoreError, StoreUrl};
use crate::credentials::Provider;

const MAX_PASSWORD_BYTES: u64 = 64 * 1024;

/// Where the user name and the password come from.
#[derive(Clone)]
pub(crate) struct Login {
    pub user: Option<String>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Url(Option<String>),
    File(PathBuf),
    Callback(Provider),
}

/// What to log in with now.
pub(crate) struct Secret {
    pub user: Option<String>,
    pub password: Option<String>,
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    pub expires: Option<Instant>,
}

impl Login {
    pub fn take(url: &mut StoreUrl) -> Result<Self, StoreError> {
        let user = url.take_any(&["user", "username"])?.or(url.user.take());
        let password = url.take_any(&["password", "pass"])?.or(url.password.take());
        let file = url.take("password_file");
        match url.credentials.take() {
            None => Self::new(user, password, file),
            Some(_) if file.is_some() => Err(invalid(
                "has `password_file`, but the client has a credentials callback; use one of them",
            )),
            Some(provider) => Ok(Self {
                user,
                source: Source::Callback(provider),
            }),
        }
    }

    pub fn new(
        user: Option<String>,
        password: Option<String>,
        file: Option<String>,
    ) -> Result<Self, StoreError> {
        let source = match (password, file) {
            (Some(_), Some(_)) => return Err(invalid("has both a password and a password file")),
            (password, None) => Source::Url(password),
            (None, Some(file)) => Source::File(
                std::path::absolute(file).map_err(|_| invalid("names no password file"))?,
            ),
        };
        Ok(Self { user, source })
    }

    /// Whether a user name will come without a password, or the other way round.
    #[cfg(any(feature = "etcd", feature = "zookeeper"))]
    pub fn is_half(&self) -> bool {
        match &self.source {
            Source::Url(password) => password.is_some() != self.user.is_some(),
            Source::File(_) => self.user.is_none(),
            Source::Callback(_) => false,
        }
    }

    pub async fn secret(&self) -> Result<Secret, StoreError> {
        let (user, password, expires) = match &self.source {
            Source::Url(password) => (None, password.clone(), None),
            Source::File(path) => (None, Some(read_password(path.clone()).await?), None),
            Source::Callback(provider) => {
                let credentials = provider.ask().await?;
                (
                    credentials.user,
                    Some(credentials.password),
                    credentials.expires,
                )
            }
        };
        Ok(Secret {
            user: user.or_else(|| self.user.clone()),
            password,
            expires,
        })
    }
}

async fn read_password(path: PathBuf) -> Result<String, StoreError> {
    match timeout(REQUEST_TIMEOUT, spawn_blocking(move || read_line(&path))).await {
        Ok(Ok(password)) => password.map_err(|error| {
            StoreError::config(format!("the password file cannot be used: {error}"))
        }),
        _ => Err(StoreError::unavailable(
            "the password file could not be read in time",
        )),
    }
}

/// The file's text without its last line break.
fn read_line(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    let length = File::open(path)?
        .take(MAX_PASSWORD_BYTES + 1)
        .read_to_string(&mut text)?;
    let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n'));
    match line.unwrap_or(&text) {
        _ if length as u64 > MAX_PASSWORD_BYTES => Err(io::Error::other("it is over 64 KiB")),
        "" => Err(io::Error::other("it is empty")),
        line => Ok(line.to_owned()),
    }
}
