//! What a store can tell about its locks.

use std::fmt;
use std::time::Duration;

use once_cell::sync::Lazy;

/// With whom a key may be shared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// With nobody: a mutex, a writer or a leader.
    #[default]
    Exclusive,
    /// With any number of other readers.
    Shared,
    /// With the other holders of a semaphore.
    Counted {
        /// The most holders at once.
        permits: u32,
    },
}

/// A process that holds a lock.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    /// Its machine's host name.
    pub host: String,
    /// Its process id.
    pub pid: u32,
}

impl Process {
    pub(crate) fn current() -> Self {
        static HOST: Lazy<String> =
            Lazy::new(|| gethostname::gethostname().to_string_lossy().into_owned());
        Self {
            host: HOST.clone(),
            pid: std::process::id(),
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The name was read from the store, so it may hold anything.
        write!(f, "{} (pid {})", self.host.escape_debug(), self.pid)
    }
}

/// One hold on a key. What the store does not record, or another library did not write, is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The name by which [`Client::force_unlock_with`](crate::Client::force_unlock_with) can remove it.
    pub id: Option<String>,
    /// Whether it is a live holder, or only keeps the key taken for a while.
    pub state: HoldState,
    /// With whom it shares the key.
    pub mode: Mode,
    /// The holding process.
    pub process: Option<Process>,
    /// The fence that the store granted. Callers that were handed the key locally have later ones.
    pub fence: Option<u64>,
    /// The time since the grant.
    pub age: Option<Duration>,
    /// The time until the hold expires, unless it is renewed.
    pub lease_left: Option<Duration>,
    /// The value that a leader campaigned with.
    pub value: Option<String>,
    /// The [`note`](crate::Mutex::note) of its lock.
    pub note: Option<String>,
}

impl Holder {
    /// A live holder of which only the mode is known.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            ..Self::default()
        }
    }
}

/// Why a [`Holder`] has its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HoldState {
    /// It has not released it.
    #[default]
    Live,
    /// It has released it, and its minimum hold has not ended.
    MinHold,
    /// Its body was interrupted, and the lock delay has not ended.
    Delay,
    /// It was removed or has expired, and is being given time to stop.
    Grace,
    /// Its work is done, and the result is kept.
    Done,
}

/// The state of one key in the store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockInfo {
    /// The key, without the store's prefix.
    pub key: String,
    /// Its holders. A key kept by a minimum hold counts as held.
    pub holders: Vec<Holder>,
    /// The places in its queue. The waiting tasks of one process usually share a place.
    pub waiters: usize,
}

impl LockInfo {
    /// The state of a key, from its parts.
    pub fn new(key: impl Into<String>, holders: Vec<Holder>, waiters: usize) -> Self {
        Self {
            key: key.into(),
            holders,
            waiters,
        }
    }
}

/// One fact about a deployment, from [`Client::check`](crate::Client::check).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// A name for this kind of fact, such as `no-persistence`. It stays the same from release to release.
    pub code: &'static str,
    /// The fact, as a sentence. That of a weakness names the remedy.
    pub text: String,
    /// Whether it weakens the deployment. If not, it is something that the deployment guarantees.
    pub is_weakness: bool,
}

impl Finding {
    /// Something that a deployment guarantees.
    pub fn guarantee(code: &'static str, text: impl Into<String>) -> Self {
        Self {
            code,
            text: text.into(),
            is_weakness: false,
        }
    }

    /// Something that weakens a deployment.
    pub fn weakness(code: &'static str, text: impl Into<String>) -> Self {
        Self {
            is_weakness: true,
            ..Self::guarantee(code, text)
        }
    }
}
