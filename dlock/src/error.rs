//! The one error type.

use std::fmt;
use std::time::Duration;

use crate::info::Process;
use crate::store_error::{StoreError, StoreErrorKind};

/// Why a call did not get its lock, or did not keep it.
///
/// Only [`Lost`](Self::Lost) and [`ResultNotKept`](Self::ResultNotKept) can follow the start of a body. The
/// text of an error is whole, so it has no `source` to repeat it. It never holds a password.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// Someone else had the key for the whole wait.
    Busy {
        /// The busy key.
        key: String,
        /// One of its holders, where the store says.
        holder: Option<Process>,
        /// Whether the waiting task had itself taken the hold that it waited for.
        own_task: bool,
        /// When the key will be free, if only a minimum hold, a lock delay or a grace period keeps it.
        retry_after: Option<Duration>,
    },

    /// The hold ended before its work did. The body may have run in part or in whole.
    Lost {
        /// The lost key.
        key: String,
        /// How it was lost.
        reason: LossReason,
    },

    /// The store could not be reached for the whole wait.
    Unavailable {
        /// The key, if the call had one.
        key: Option<String>,
        /// The last failure.
        source: StoreError,
    },

    /// The key, or the list of keys, is outside the limits.
    InvalidKey {
        /// The key, cut short if it is too long.
        key: String,
        /// The limit that it breaks.
        message: String,
    },

    /// A URL, an option, a password or a permission is wrong or missing.
    Config {
        /// The key, if the call had one.
        key: Option<String>,
        /// What to change.
        message: String,
        /// The store's refusal, if it came from there.
        source: Option<StoreError>,
    },

    /// What was asked for cannot be done safely, on this store or at all.
    Unsupported {
        /// The key, if the call had one.
        key: Option<String>,
        /// What cannot be done.
        message: String,
    },

    /// The client was closed, or is being drained.
    Closed {
        /// The key, if the call had one.
        key: Option<String>,
    },

    /// A `Once` has a result, but for a request with another fingerprint.
    FingerprintMismatch {
        /// Its key.
        key: String,
    },

    /// A `Once` has done its work, and will not do it again, but its result is too large or unreadable.
    ResultNotKept {
        /// Its key.
        key: String,
        /// What is wrong with the result. It never quotes it.
        message: String,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = Subject(self.key());
        match self {
            Self::Busy {
                key,
                holder,
                own_task,
                ..
            } => {
                write!(
                    f,
                    "lock {key:?} is held by {}",
                    Occupant(holder.as_ref(), *own_task)
                )
            }
            Self::Lost { key, reason } => write!(f, "lock {key:?} was lost: {reason}"),
            Self::Unavailable { source, .. } => {
                write!(f, "{subject}the store is unavailable: {source}")
            }
            Self::InvalidKey { key, message } => write!(f, "invalid lock key {key:?}: {message}"),
            Self::Config { message, .. } | Self::Unsupported { message, .. } => {
                write!(f, "{subject}{message}")
            }
            Self::Closed { .. } => write!(f, "{subject}the client is closed"),
            Self::FingerprintMismatch { .. } => {
                write!(f, "{subject}its result is that of another request")
            }
            Self::ResultNotKept { message, .. } => {
                write!(
                    f,
                    "{subject}the work is done, but its result cannot be given: {message}"
                )
            }
        }
    }
}

impl std::error::Error for Error {}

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
    /// Its last guard was dropped.
    #[error("it was released")]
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
            Self::Busy { key, .. }
            | Self::Lost { key, .. }
            | Self::InvalidKey { key, .. }
            | Self::FingerprintMismatch { key }
            | Self::ResultNotKept { key, .. } => Some(key),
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

    pub(crate) fn closed(key: Option<&str>) -> Self {
        let key = key.map(Into::into);
        Self::Closed { key }
    }

    pub(crate) fn unsupported(key: &str, message: impl Into<String>) -> Self {
        Self::Unsupported {
            key: Some(key.into()),
            message: message.into(),
        }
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
