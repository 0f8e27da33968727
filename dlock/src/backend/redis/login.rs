//! Logging in, and staying logged in with tokens that expire.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::address::Address;
use super::multiplexer::Requests;
use super::resp::{Command, Value, command};
use crate::backend::{StoreError, login};

/// The least time between two logins on one connection.
const MIN_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Login {
    pub account: login::Login,
    pub database: u32,
    /// Whether this is the login of the Sentinels themselves.
    pub for_sentinel: bool,
}

/// An `AUTH` with the credentials of the moment.
pub(super) struct Auth {
    pub command: Command,
    pub expires: Option<Instant>,
}

impl Login {
    pub async fn auth(&self) -> Result<Option<Auth>, StoreError> {
        let secret = self.account.secret().await?;
        let mut command = command(&["AUTH"]);
        if let Some(user) = &secret.user {
            command.arg(user);
        }
        command.arg(secret.password.as_deref().unwrap_or_default());
        let auth = Auth {
            command,
            expires: secret.expires,
        };
        Ok((secret.user.is_some() || secret.password.is_some()).then_some(auth))
    }

    /// Logs in again whenever half of the time that the last token had left has passed. A failed `AUTH`
    /// leaves the old login in force, and is tried again.
    pub async fn renew(self, requests: Arc<Requests>, mut expires: Option<Instant>) {
        while let Some(end) = expires {
            sleep((end.saturating_duration_since(Instant::now()) / 2).max(MIN_PAUSE)).await;
            if let Ok(Some(auth)) = self.auth().await
                && let Ok([Value::Bytes(_)]) = requests.send(&[auth.command]).await.as_deref()
            {
                expires = auth.expires;
            }
        }
    }

    /// The server's own words are left out, since they may quote the password.
    pub fn refused(&self, address: &Address) -> StoreError {
        StoreError::config(match self.for_sentinel {
            true => format!(
                "the Sentinel at {address} refused the login; check `sentinel_user` and \
                 `sentinel_password`"
            ),
            false => format!("Redis at {address} refused the user name or password"),
        })
    }
}
