//! What the transaction helpers fail with.

/// Why a transaction helper failed.
///
/// Its text includes what the database said, so it has no [`source`](std::error::Error::source) to repeat that.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key was busy, the guard was lost, or a key or a setting is wrong.
    #[error(transparent)]
    Lock(#[from] crate::Error),

    /// A later holder of the key has written. The transaction was rolled back.
    #[error("lock {key:?}: fence {fence} is stale, since a holder with fence {latest} has written")]
    StaleFence {
        /// The key that passed on.
        key: String,
        /// The refused guard's fence.
        fence: u64,
        /// The highest fence that has written.
        latest: u64,
    },

    /// The transaction reads from a snapshot that is older than the last holder's commit, so the
    /// lock would not protect it. Roll back, and lock before the first read.
    #[error(
        "lock {key:?}: this transaction's snapshot is older than the last holder's commit; \
         roll back, and take all its keys in one call before its first read"
    )]
    StaleSnapshot {
        /// The key that someone else held in the meantime.
        key: String,
    },

    /// Someone else changed the rows during every attempt of an optimistic update.
    #[error("gave up updating {table} after {attempts} conflicting attempts")]
    Conflict {
        /// The table, quoted.
        table: String,
        /// How often the rows were read.
        attempts: u32,
    },

    /// An id given to an optimistic update matches no row.
    #[error("{table} has no row with the given id")]
    MissingRow {
        /// The table, quoted.
        table: String,
    },

    /// A helper's own table is missing, and could not be created.
    #[error("could not create a table ({source}); have a role that may do so run: {statement}")]
    CreateTable {
        /// The SQL that creates it.
        statement: String,
        /// The database's refusal.
        r#source: sqlx::Error,
    },

    /// The database or its driver failed.
    #[error("{0}")]
    Database(sqlx::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl Error {
    /// Whether someone else had the key for the whole wait.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Lock(error) if error.is_busy())
    }

    /// Whether this is [`Conflict`](Self::Conflict).
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Conflict { .. })
    }

    pub(super) fn config(message: impl Into<String>) -> Self {
        crate::Error::config(None, message).into()
    }

    pub(super) fn unsupported(key: Option<&str>, message: &str) -> Self {
        Self::Lock(crate::Error::Unsupported {
            key: key.map(Into::into),
            message: message.into(),
        })
    }

    pub(super) fn stale_snapshot(key: &str) -> Self {
        Self::StaleSnapshot { key: key.into() }
    }
}
