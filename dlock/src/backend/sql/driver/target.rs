//! Turns a URL into the options of a database's driver.

use crate::backend::sql::dialect::Dialect;
use crate::backend::{StoreError, StoreUrl};

/// Where to connect. It is not `Debug`, because the drivers' options print their passwords.
#[allow(clippy::large_enum_variant, reason = "a client has one")]
pub enum Target {
    #[cfg(feature = "postgres")]
    Postgres(super::connect::Postgres),
    #[cfg(feature = "mysql")]
    MySql(super::connect::MySql),
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteConnectOptions),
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
        super::connect::Postgres::parse(url).map(Self::Postgres)
    }

    #[cfg(feature = "mysql")]
    pub fn mysql(url: &mut StoreUrl) -> Result<Self, StoreError> {
        super::connect::MySql::parse(url).map(Self::MySql)
    }

    #[cfg(feature = "sqlite")]
    pub fn sqlite(url: &mut StoreUrl) -> Result<Self, StoreError> {
        use sqlx::ConnectOptions;

        // sqlx's other parameters. dlock's connections share no cache, and need the file's locks.
        url.ignore(&["cache"]);
        for (name, safe) in [("immutable", ["false", "0"]), ("vfs", ["unix", "win32"])] {
            if url
                .take_any(&[name])?
                .is_some_and(|value| !safe.contains(&&*value))
            {
                return Err(StoreError::config(format!(
                    "the URL's `{name}` may turn off the file locks that dlock relies on"
                )));
            }
        }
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
