//! How the databases differ, for the lock table and for the helpers in [`crate::sql`].

mod clash;
mod creation;
mod identifier;

pub use self::clash::{Clash, error_code};
pub use self::creation::API_ROLES;
use self::identifier::InvalidName;

/// What each write to PostgreSQL starts with, by which its session can be found.
pub const TAG: &str = "/* dlock */";

/// A true condition that makes PostgreSQL's transaction wait for the disk and the standbys, even if
/// `synchronous_commit` is off. It is part of each write, since a reload can change that setting.
pub const COMMIT_DURABLY: &str = "(SELECT set_config('synchronous_commit', \
    replace(current_setting('synchronous_commit'), 'off', 'on'), true) IS NOT NULL)";

/// What [`Dialect::server`] gives on a server that takes no writes.
pub const READ_ONLY: &str = "read-only";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

impl Dialect {
    pub fn for_scheme(scheme: &str) -> Option<Self> {
        match scheme {
            "postgres" | "postgresql" => Some(Self::Postgres),
            "mysql" | "mariadb" => Some(Self::MySql),
            "sqlite" => Some(Self::Sqlite),
            _ => None,
        }
    }

    /// Quotes `name` or `schema.name`.
    pub fn quote(self, name: &str) -> Result<String, InvalidName> {
        match self {
            Self::MySql => identifier::quote(name, '`'),
            Self::Postgres | Self::Sqlite => identifier::quote(name, '"'),
        }
    }

    /// The placeholders of the first and second bound values.
    pub fn parameters(self) -> [&'static str; 2] {
        match self {
            Self::MySql => ["?", "?"],
            Self::Postgres | Self::Sqlite => ["$1", "$2"],
        }
    }

    /// What `CAST` calls a 64-bit integer.
    pub fn bigint(self) -> &'static str {
        match self {
            Self::Postgres => "BIGINT",
            Self::MySql => "SIGNED",
            Self::Sqlite => "INTEGER",
        }
    }

    /// Begins a transaction that reads and then writes.
    pub fn begin_write(self) -> &'static str {
        match self {
            Self::Postgres => "BEGIN ISOLATION LEVEL READ COMMITTED",
            Self::MySql => "BEGIN",
            Self::Sqlite => "BEGIN IMMEDIATE",
        }
    }

    /// The clause that makes a `SELECT` lock its rows. SQLite locks only the whole file.
    pub fn locking(self, clause: &str) -> &str {
        match self {
            Self::Postgres | Self::MySql => clause,
            Self::Sqlite => "",
        }
    }

    /// Seconds since 1970 on the database's clock, when the statement began.
    pub fn now_in_seconds(self) -> &'static str {
        match self {
            Self::Postgres => "CAST(EXTRACT(EPOCH FROM statement_timestamp()) AS BIGINT)",
            Self::MySql => "UNIX_TIMESTAMP()",
            Self::Sqlite => "CAST(strftime('%s', 'now') AS INTEGER)",
        }
    }

    /// The database's clock in microseconds since 1970. It stands still during a write, and was read
    /// after the request arrived.
    pub fn now(self) -> &'static str {
        match self {
            // This is planned much faster than `extract`, and a float holds the microseconds whole.
            Self::Postgres => "(date_part('epoch', now()) * float8 '1e6')::bigint",
            // Unlike `UNIX_TIMESTAMP`, this depends on no time zone and does not end in 2038.
            // A typed literal is parsed once, and a string on each use.
            Self::MySql => {
                "TIMESTAMPDIFF(MICROSECOND, TIMESTAMP'1970-01-01 00:00:00', UTC_TIMESTAMP(6))"
            }
            Self::Sqlite => "(CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000)",
        }
    }

    /// One word that changes when the quoted `table` may have gone back in time, or else [`READ_ONLY`].
    pub fn server(self, table: &str) -> String {
        match self {
            // A restore into a running server drops or truncates the table, which gives it a new file.
            Self::Postgres => format!(
                "CASE WHEN current_setting('transaction_read_only') = 'on' THEN '{READ_ONLY}' \
                 ELSE concat((date_part('epoch', pg_postmaster_start_time()) * float8 '1e6')::bigint, \
                 ':', pg_relation_filenode(to_regclass({}))) END",
                self.text(table)
            ),
            // The session variable is set as the connection opens.
            Self::MySql => format!(
                "IF(concat(@@read_only) IN ('0', 'OFF'), \
                 concat_ws(':', @@server_id, @dlock_server_start), '{READ_ONLY}')"
            ),
            // SQLite's own `.restore` raises it.
            Self::Sqlite => "(SELECT schema_version FROM pragma_schema_version)".into(),
        }
    }

    /// A literal that means these bytes under any setting of the server.
    pub fn bytes(self, bytes: &[u8]) -> String {
        match self {
            Self::Postgres => format!(r"E'\\x{}'::bytea", to_hex(bytes)),
            Self::MySql | Self::Sqlite => format!("X'{}'", to_hex(bytes)),
        }
    }

    /// An expression for this text, whatever characters it has.
    pub fn text(self, text: &str) -> String {
        let bytes = self.bytes(text.as_bytes());
        match self {
            Self::Postgres => format!("convert_from({bytes}, 'UTF8')"),
            Self::MySql => format!("_utf8mb4 {bytes}"),
            Self::Sqlite => format!("CAST({bytes} AS TEXT)"),
        }
    }

    /// MariaDB can be set to read `''` as null.
    pub fn empty_text(self) -> &'static str {
        match self {
            Self::MySql => "X''",
            Self::Postgres | Self::Sqlite => "''",
        }
    }

    pub fn hex_name(self) -> &'static str {
        match self {
            Self::Postgres => "encode(name, 'hex')",
            Self::MySql | Self::Sqlite => "hex(name)",
        }
    }

    pub fn greatest(self) -> &'static str {
        match self {
            Self::Postgres | Self::MySql => "GREATEST",
            Self::Sqlite => "max",
        }
    }

    pub fn concat(self, parts: &[&str]) -> String {
        match self {
            Self::Postgres | Self::MySql => format!("concat({})", parts.join(", ")),
            Self::Sqlite => parts.join(" || "),
        }
    }

    /// In an upsert, a column of the row that was there, and of the row that was offered.
    pub fn old_and_new(self, column: &str) -> (String, String) {
        match self {
            Self::MySql => (column.into(), format!("VALUES({column})")),
            Self::Postgres | Self::Sqlite => {
                (format!("lock_row.{column}"), format!("excluded.{column}"))
            }
        }
    }

    /// Inserts `rows` in their order. The first of `columns` is the primary key. Rows that exist and meet
    /// `condition` get new values in some columns, which MySQL assigns from left to right.
    pub fn upsert(
        self,
        table: &str,
        columns: &[&str],
        rows: &str,
        changes: &[(&str, String)],
        condition: &str,
    ) -> String {
        let (key, columns) = (columns[0], columns.join(", "));
        let changes = changes.iter().map(|(column, value)| match self {
            Self::MySql => format!("{column} = IF({condition}, {value}, {column})"),
            Self::Postgres | Self::Sqlite => format!("{column} = {value}"),
        });
        let changes = changes.collect::<Vec<_>>().join(", ");
        match self {
            Self::MySql => {
                format!("INSERT INTO {table} ({columns}) {rows} ON DUPLICATE KEY UPDATE {changes}")
            }
            Self::Postgres | Self::Sqlite => format!(
                "INSERT INTO {table} AS lock_row ({columns}) {rows} \
                 ON CONFLICT ({key}) DO UPDATE SET {changes} WHERE {condition}"
            ),
        }
    }
}

pub fn to_hex(bytes: &[u8]) -> String {
    let mut hex = String::with_capacity(2 * bytes.len());
    for digit in bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]) {
        hex.push(b"0123456789abcdef"[usize::from(digit)].into());
    }
    hex
}

pub fn from_hex(hex: &str) -> Option<Vec<u8>> {
    let digit = |digit: u8| char::from(digit).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair[0])? << 4 | digit(*pair.get(1)?)?) as u8);
    hex.as_bytes().chunks(2).map(byte).collect()
}
