//! The one error type.

use std::fmt;

use crate::info::Process;
use crate::store_error::{StoreError, StoreErrorKind};

/// Why a call did not get its lock, or did not keep it.
///
/// Only [`Lost`](Self::Lost) can follow the start of a body. No text here ever holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Someone else had the key for the whole wait.
    #[error("lock {key:?} is held by {}", Occupant(holder.as_ref(), *own_task))]
    Busy {
        /// The busy key.
        key: String,
        /// One of its holders, where the store says.
        holder: Option<Process>,
        /// Whether the waiting task had itself taken the hold that it waited for.
        own_task: bool,
    },

    /// The hold ended before its work did. The body may have run in part or in whole.
    #[error("lock {key:?} was lost: {reason}")]
    Lost {
        /// The lost key.
        key: String,
        /// How it was lost.
        reason: LossReason,
    },

    /// The store could not be reached for the whole wait.
    #[error("{}the store is unavailable: {source}", Subject(key.as_deref()))]
    Unavailable {
        /// The key, if the call had one.
        key: Option<String>,
        /// The last failure.
        source: StoreError,
    },

    /// The key, or the list of keys, is outside the limits.
    #[error("invalid lock key {key:?}: {message}")]
    InvalidKey {
        /// The key, cut short if it is too long.
        key: String,
        /// The limit that it breaks.
        message: String,
    },

    /// A URL, an option, a password or a permission is wrong or missing.
    #[error("{}{message}", Subject(key.as_deref()))]
    Config {
        /// The key, if the call had one.
        key: Option<String>,
        /// What to change.
        message: String,
        /// The store's refusal, if it came from there.
        source: Option<StoreError>,
    },

    /// What was asked for cannot be done safely, on this store or at all.
    #[error("{}{message}", Subject(key.as_deref()))]
    Unsupported {
        /// The key, if the call had one.
        key: Option<String>,
        /// What cannot be done.
        message: String,
    },

    /// The client was closed.
    #[error("{}the client is closed", Subject(key.as_deref()))]
    Closed {
        /// The key, if the call had one.
        key: Option<String>,
    },
}

/// How a hold ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LossReason {
    /// The lease ran out: it was fixed, or no renewal was confirmed in time.
    #[error("its lease ran out")]
    Expired,
    /// The store no longer had the hold, as after a forced unlock or data loss.
    #[error("the store no longer has it")]
    Removed,
    /// The hold reached its `max_hold`.
    #[error("it reached its max_hold")]
    MaxHold,
    /// The guard outlived the call that took the lock.
    #[error("the call that took it has ended")]
    Released,
    /// The client was closed.
    #[error("the client was closed")]
    Closed,
}

impl Error {
    /// Whether this is [`Busy`](Self::Busy).
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Busy { .. })
    }

    /// Whether this is [`Lost`](Self::Lost).
    pub fn is_lost(&self) -> bool {
        matches!(self, Self::Lost { .. })
    }

    /// The key that the failed call was about, if it had one.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Busy { key, .. } | Self::Lost { key, .. } | Self::InvalidKey { key, .. } => {
                Some(key)
            }
            Self::Unavailable { key, .. }
            | Self::Config { key, .. }
            | Self::Unsupported { key, .. }
            | Self::Closed { key } => key.as_deref(),
        }
    }

    pub(crate) fn lost(key: &str, reason: LossReason) -> Self {
        let key = key.into();
        Self::Lost { key, reason }
    }

    pub(crate) fn config(key: Option<&str>, message: impl Into<String>) -> Self {
        Self::Config {
            key: key.map(Into::into),
            message: message.into(),
            source: None,
        }
    }

    pub(crate) fn from_store(key: Option<&str>, source: StoreError) -> Self {
        let key = key.map(Into::into);
        let message = source.to_string();
        match source.kind() {
            StoreErrorKind::Unavailable => Self::Unavailable { key, source },
            StoreErrorKind::Unsupported => Self::Unsupported { key, message },
            StoreErrorKind::Config => Self::Config {
                key,
                message,
                source: Some(source),
            },
        }
    }
}

/// What to tell a task that waits for its own hold.
pub(crate) const OWN_TASK_ADVICE: &str = "a bare guard is not re-entrant, so run the inner call \
     in `guard.scope(..)`, or hand it `guard.reenter()`";

struct Subject<'a>(Option<&'a str>);

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |key| write!(f, "lock {key:?}: "))
    }
}

struct Occupant<'a>(Option<&'a Process>, bool);

impl fmt::Display for Occupant<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(_, true) => write!(f, "this same task: {OWN_TASK_ADVICE}"),
            Self(Some(process), _) => process.fmt(f),
            Self(None, _) => f.write_str("someone else"),
        }
    }
}
