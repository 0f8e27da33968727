//! Turns a URL into the options of a database's driver.

use sqlx::ConnectOptions;

#[cfg(any(feature = "postgres", feature = "mysql"))]
use super::tls::{Tls, TlsMode, prepare_verify_ca};
use crate::backend::sql::dialect::Dialect;
use crate::backend::{StoreError, StoreUrl};

/// Where to connect. It is not `Debug`, because the drivers' options print their passwords.
#[allow(clippy::large_enum_variant, reason = "a client has one")]
pub enum Target {
    #[cfg(feature = "postgres")]
    Postgres(sqlx::postgres::PgConnectOptions),
    #[cfg(feature = "mysql")]
    MySql(sqlx::mysql::MySqlConnectOptions),
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteConnectOptions),
}

/// Calls a builder method for each setting that was given.
#[cfg(any(feature = "postgres", feature = "mysql"))]
macro_rules! set {
    ($options:ident: $($method:ident($value:expr)),* $(,)?) => {
        $(if let Some(value) = $value {
            $options = $options.$method(value);
        })*
    };
}

impl Target {
    pub fn dialect(&self) -> Dialect {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => Dialect::Postgres,
            #[cfg(feature = "mysql")]
            Self::MySql(_) => Dialect::MySql,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => Dialect::Sqlite,
        }
    }

    #[cfg(feature = "postgres")]
    pub fn postgres(url: &mut StoreUrl) -> Result<Self, StoreError> {
        use sqlx::postgres::{PgConnectOptions, PgSslMode};

        let tls = Tls::take(url)?;
        let (host, port) = one_host(url)?;
        let mut options = PgConnectOptions::new_without_pgpass()
            .application_name("dlock")
            // PgBouncer refuses a client that sends it.
            .extra_float_digits(None)
            .disable_statement_logging();
        set!(options:
            host(url.take("host").or(host).as_deref()),
            port(url.take_parsed("port", "a port number")?.or(port)),
            username(url.take("user").or(url.user.clone()).as_deref()),
            password(url.take("password").or(url.password.clone()).as_deref()),
            database(url.take("dbname").or(database(url)).as_deref()),
            application_name(url.take("application_name").as_deref()),
            ssl_root_cert(&tls.ca),
            ssl_client_cert(tls.identity.as_ref().map(|(cert, _)| cert)),
            ssl_client_key(tls.identity.as_ref().map(|(_, key)| key)),
            ssl_mode(tls.mode.map(|mode| match mode {
                TlsMode::Disable => PgSslMode::Disable,
                TlsMode::Prefer => PgSslMode::Prefer,
                TlsMode::Require => PgSslMode::Require,
                TlsMode::VerifyCa => PgSslMode::VerifyCa,
                TlsMode::VerifyFull => PgSslMode::VerifyFull,
            })),
        );
        // The mode may also come from `PGSSLMODE`.
        if matches!(options.get_ssl_mode(), PgSslMode::VerifyCa) {
            prepare_verify_ca();
        }
        Ok(Self::Postgres(options))
    }

    #[cfg(feature = "mysql")]
    pub fn mysql(url: &mut StoreUrl) -> Result<Self, StoreError> {
        use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

        let tls = Tls::take(url)?;
        let (host, port) = one_host(url)?;
        let mut options = MySqlConnectOptions::new().disable_statement_logging();
        set!(options:
            host(host.as_deref()),
            port(port),
            socket(url.take("socket")),
            username(url.user.as_deref()),
            password(url.password.as_deref()),
            database(database(url).as_deref()),
            ssl_ca(&tls.ca),
            ssl_client_cert(tls.identity.as_ref().map(|(cert, _)| cert)),
            ssl_client_key(tls.identity.as_ref().map(|(_, key)| key)),
            ssl_mode(tls.mode.map(|mode| match mode {
                TlsMode::Disable => MySqlSslMode::Disabled,
                TlsMode::Prefer => MySqlSslMode::Preferred,
                TlsMode::Require => MySqlSslMode::Required,
                TlsMode::VerifyCa => MySqlSslMode::VerifyCa,
                TlsMode::VerifyFull => MySqlSslMode::VerifyIdentity,
            })),
        );
        if tls.mode == Some(TlsMode::VerifyCa) {
            prepare_verify_ca();
        }
        // These may come with a URL that the application shares. The table holds no text or dates.
        for unused in ["charset", "collation", "timezone"] {
            url.take(unused);
        }
        Ok(Self::MySql(options))
    }

    #[cfg(feature = "sqlite")]
    pub fn sqlite(url: &mut StoreUrl) -> Result<Self, StoreError> {
        let create = match url.take("mode").as_deref() {
            None | Some("rwc") => true,
            Some("rw") => false,
            Some(_) => {
                return Err(StoreError::config(
                    "the URL parameter `mode` must be rwc or rw",
                ));
            }
        };
        // A database in memory would be private to one connection, and so exclude nobody. An absolute
        // path cannot be taken for a `file:` URI that asks for one, and survives a change of folder.
        let path = std::path::absolute(&url.path).ok();
        let path = path
            .filter(|_| !url.path.contains(":memory:"))
            .ok_or_else(|| {
                StoreError::config(
                    "a SQLite URL must name a file, as in sqlite://locks.db; \
                 for locks within one process use memory://",
                )
            })?;
        let options = sqlx::sqlite::SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(create)
            // SQLite sleeps ever longer while it waits, and so loses to a busier process. Starting
            // afresh keeps the sleeps short.
            .busy_timeout(std::time::Duration::from_millis(20))
            // A whole batch's rows fit, so that the file is not kept locked while they are read.
            .row_buffer_size(1024)
            .disable_statement_logging();
        Ok(Self::Sqlite(options))
    }
}

#[cfg(any(feature = "postgres", feature = "mysql"))]
fn one_host(url: &StoreUrl) -> Result<(Option<String>, Option<u16>), StoreError> {
    match &url.hosts[..] {
        [] => Ok((None, None)),
        [host] => Ok((Some(host.name.clone()), host.port)),
        _ => Err(StoreError::config(
            "the URL must name one host: the primary, or a proxy that follows it",
        )),
    }
}

#[cfg(any(feature = "postgres", feature = "mysql"))]
fn database(url: &StoreUrl) -> Option<String> {
    url.path.strip_prefix('/').map(Into::into)
}
