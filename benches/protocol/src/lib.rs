//! What the runner and a worker say to each other: a line of JSON in, a line of JSON out.
//!
//! The Java and Go workers in `peers/` speak the same, but for [`Request::Probe`]. A worker that
//! fails says why on its standard error, and exits.

pub mod ledger;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The key that [`Body::Sale`] counts down.
pub const STOCK_KEY: &str = "stock";

/// A turn is `Connect`, a `Run` that is not timed, one that is, and `Finish`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "request", rename_all = "kebab-case")]
pub enum Request {
    Connect(Connect),
    Run(Run),
    /// Disconnects, and saves the last run's waits as little-endian `f32` microseconds.
    Finish {
        waits: PathBuf,
    },
    Probe(Probe),
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Reply {
    pub cycles: u64,
    /// The cycles whose release was confirmed before the run's time was up.
    pub cycles_in_time: u64,
    /// How long a JIT compiler worked meanwhile.
    pub compiling_ms: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Connect {
    pub library: Library,
    pub endpoint: Endpoint,
    pub tuning: Tuning,
    pub load: Load,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Run {
    pub load: Load,
    /// A key is this and a number.
    pub prefix: String,
    /// This process's tasks are numbered from here, so that their fresh keys are their own.
    pub first_task: u64,
    /// No cycle starts later than this.
    pub millis: u64,
    pub ledger: PathBuf,
    /// Whether the reply waits until every release has reached the store.
    pub timed: bool,
}

/// A step in measuring what dlock costs. The reply's `cycles` is the count named here.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Probe {
    Open {
        url: String,
    },
    /// Takes this many keys, and keeps them.
    Hold {
        keys: u64,
    },
    /// Counts the holds that are not lost.
    CountHeld,
    /// Releases every hold, and closes the client.
    Close,
    /// Sets this many tasks waiting for the first key that `Hold` takes.
    Wait {
        tasks: u64,
    },
    /// Counts the waiting tasks that got their key, once all have ended.
    CountServed,
    /// Re-enters the first key that is held.
    Reenter {
        times: u64,
        through: Library,
    },
    /// Has this many tasks ask for one `Once`, and counts the runs of its body.
    Share {
        callers: u64,
        work_millis: u64,
    },
    /// Runs a `Once` on each of this many keys, and counts the runs of their bodies.
    RunEach {
        keys: u64,
        tasks: u64,
        keep_millis: u64,
    },
    /// Reads those keys with plain `GET`s.
    GetEach {
        url: String,
        keys: u64,
        tasks: u64,
    },
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Library {
    /// dlock, through its attribute.
    Macro,
    /// dlock, through guards.
    Guard,
    /// `SET NX PX` and a compare-and-delete script.
    Recipe,
    Rslock,
    DistributedLock,
    Redisson,
    Redsync,
    /// `INSERT` and `DELETE`.
    SqlRecipe,
    /// PostgreSQL's advisory locks.
    Advisory,
    /// etcd's `concurrency` package.
    Concurrency,
    Curator,
    /// `tokio::sync::Mutex`, in one process.
    Local,
}

/// Where a store is.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Endpoint {
    pub store: Store,
    /// For dlock, and for the SQL peers.
    pub url: String,
    /// Each server as `host:port`, with a primary before its replica.
    pub addresses: Vec<String>,
    /// The certificate authority, if the store speaks TLS.
    pub ca: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Store {
    Redis,
    /// Redis, a round trip of 1 ms away.
    DistantRedis,
    TlsRedis,
    Redlock,
    Replica,
    Cluster,
    Postgres,
    Mariadb,
    Sqlite,
    Etcd,
    Zookeeper,
}

/// A peer's settings. Those that do not apply to it are `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Tuning {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<Calls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<Variant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_threads: Option<u32>,
    /// A waiter sleeps for a random time below this between tries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_ms: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Calls {
    Threaded,
    Asynchronous,
}

/// One of several ways in which a peer can do the same job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Variant {
    GoRedis,
    Rueidis,
    MultiLock,
    GroupLock,
    Semaphore,
    ExpirableSemaphore,
}

/// What each process does: its tasks lock, run the body and release, over and over.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Load {
    pub tasks: u64,
    pub keys: Keys,
    /// How many keys there are to choose from, unless they are fresh.
    pub key_count: u64,
    pub mode: Mode,
    /// Of a semaphore.
    pub permits: u32,
    pub body: Body,
    pub schedule: Schedule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Keys {
    /// One that nobody has used before.
    Fresh,
    /// Always the same.
    One,
    /// The nth is chosen with a chance that falls as 1/n.
    Skewed,
    /// Two different ones, chosen evenly.
    Pair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Exclusive,
    Read,
    Semaphore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Body {
    Empty,
    /// Sleeps for 1 ms.
    Pause,
    /// Reads [`STOCK_KEY`] from Redis, and writes back one less.
    Sale,
}

/// What runs the tasks. Only the Rust worker has a choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Schedule {
    MultiThread,
    CurrentThread,
    /// Eight current-thread runtimes.
    ManyRuntimes,
    /// As `MultiThread`, but all tasks start a cycle together, every 20 ms.
    Bursts,
    /// A plain thread for each task.
    Blocking,
}

impl Load {
    /// An exclusive lock on a fresh key, around nothing.
    pub const fn fresh(tasks: u64) -> Self {
        Self {
            tasks,
            keys: Keys::Fresh,
            key_count: 0,
            mode: Mode::Exclusive,
            permits: 0,
            body: Body::Empty,
            schedule: Schedule::MultiThread,
        }
    }

    /// Whether each body adds one to the ledger's counter for each of its keys.
    pub fn counts_updates(&self) -> bool {
        self.mode == Mode::Exclusive && self.keys != Keys::Fresh
    }
}
