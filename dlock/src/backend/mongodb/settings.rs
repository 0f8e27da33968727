//! What a `mongodb://` URL says. The driver reads the parameters that are not dlock's own.

use mongodb::options::{Acknowledgment, ConnectionString};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::backend::login::Login;
use crate::backend::url::{Host, invalid};
use crate::backend::{StoreError, StoreUrl};

const DEFAULT_NAME: &str = "dlock";

/// What an application tunes for its own work. The driver refuses some, and a small pool would starve locks.
const IGNORED: [&str; 7] = [
    "compressors",
    "maxpoolsize",
    "minpoolsize",
    "sockettimeoutms",
    "timeoutms",
    "uuidrepresentation",
    "zlibcompressionlevel",
];

pub struct Settings {
    pub database: String,
    pub collection: String,
    scheme: String,
    login: Login,
    /// All that follows the credentials.
    address: String,
}

impl Settings {
    pub fn take(mut url: StoreUrl) -> Result<Self, StoreError> {
        let login = Login::take(&mut url)?;
        let path = url.path.trim_start_matches('/').to_owned();
        let database = if path.is_empty() { DEFAULT_NAME } else { &path };
        if database == "local" {
            return Err(invalid(
                "names the database `local`, which is not replicated",
            ));
        }
        let collection = url.take("collection").unwrap_or(DEFAULT_NAME.into());
        if collection.is_empty() || collection.contains(['$', '\0']) {
            return Err(invalid("parameter `collection` must be a name with no $"));
        }
        if url.hosts.is_empty() {
            return Err(invalid("names no host, as in mongodb://127.0.0.1/app"));
        }
        url.ignore(&IGNORED);
        let host = |host: &Host| match url.scheme.ends_with("+srv") && host.port.is_none() {
            true => host.name.clone(),
            false if host.is_path() => escape(&host.name),
            false => host.address(27017),
        };
        let hosts = Vec::from_iter(url.hosts.iter().map(host)).join(",");
        let settings = Self {
            database: database.into(),
            collection,
            address: format!("{hosts}/{}?{}", escape(&path), url.take_raw(|_| true)),
            scheme: url.scheme,
            login,
        };
        // The login may not be known yet, and whether it suits the mechanism is checked once it is.
        let checked = (settings.parse(Some("user"), Some("password")))
            .or_else(|error| settings.parse(Some("user"), None).or(Err(error)))
            .or_else(|error| settings.parse(None, None).or(Err(error)))?;
        let concern = checked.write_concern.unwrap_or_default();
        if concern.w.is_some_and(|w| !is_majority(&w)) || concern.journal == Some(false) {
            return Err(invalid(
                "asks for a write concern under which a failover can lose a lock; \
                 remove `w` and `journal`, or use w=majority",
            ));
        }
        Ok(settings)
    }

    pub async fn connection_string(&self) -> Result<ConnectionString, StoreError> {
        let secret = self.login.secret().await?;
        self.parse(secret.user.as_deref(), secret.password.as_deref())
    }

    fn parse(
        &self,
        user: Option<&str>,
        password: Option<&str>,
    ) -> Result<ConnectionString, StoreError> {
        let login = match (user.map(escape), password.map(escape)) {
            (Some(user), Some(password)) => format!("{user}:{password}@"),
            (Some(user), None) => format!("{user}@"),
            (None, Some(_)) => return Err(invalid("has a password, but no user name")),
            (None, None) => String::new(),
        };
        let address = self.address.trim_end_matches('?');
        ConnectionString::parse(format!("{}://{login}{address}", self.scheme)).map_err(|error| {
            // It quotes a malformed entry of `authMechanismProperties`, which may be a token.
            let text = error.kind.to_string();
            let cause = text.split(" pair, got ").next().unwrap_or_default();
            invalid(format!("is refused by MongoDB's driver: {cause}"))
        })
    }
}

fn is_majority(w: &Acknowledgment) -> bool {
    match w {
        Acknowledgment::Custom(name) => name.eq_ignore_ascii_case("majority"),
        other => *other == Acknowledgment::Majority,
    }
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
