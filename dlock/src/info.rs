//! What a store can tell about its locks.

use std::fmt;
use std::time::Duration;

use once_cell::sync::Lazy;

/// With whom a key may be shared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
#[derive(Clone, Debug, PartialEq, Eq)]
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
pub struct Holder {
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
}

/// The state of one key in the store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LockInfo {
    /// The key, without the store's prefix.
    pub key: String,
    /// Its holders. A key kept by a minimum hold counts as held.
    pub holders: Vec<Holder>,
    /// The places in its queue. The waiting tasks of one process usually share a place.
    pub waiters: usize,
}

/// One fact about a deployment, from [`Client::check`](crate::Client::check).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// Something that it guarantees, as a sentence.
    Guarantee(String),
    /// Something that weakens it, as a sentence that names the remedy.
    Weakness(String),
}
