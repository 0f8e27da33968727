//! What the runner and a worker say to each other: a line of JSON in, a line of JSON out.
//!
//! The Java and Go workers in `peers/` speak the same, as far as their rows need it. A worker
//! that fails says why on its standard error, and exits.

pub mod ledger;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The key that [`Body::Sale`] counts down.
pub const STOCK_KEY: &str = "stock";

/// A turn is `Connect`, a `Run` that is not timed, one that is, `Waits` and `Finish`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "request", rename_all = "kebab-case")]
pub enum Request {
    Connect(Connect),
    Run(Run),
    /// Serves HTTP on loopback until `Finish`, with the lock around each request's body.
    Serve,
    /// Saves the last run's waits as little-endian `f32` microseconds.
    Waits {
        path: PathBuf,
    },
    /// Disconnects.
    Finish,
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
    /// The answer to `Serve`.
    pub port: u16,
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
    /// When calls arrive, in microseconds from the start. Each runs in a new task, and its wait lasts
    /// from that time to its return. With none, the load's tasks lock back to back.
    pub arrivals: Vec<u32>,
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
    /// Takes this many read locks or permits on one new key, and then releases them. Counts the holds,
    /// or none if the time runs out.
    Crowd {
        mode: Mode,
        holders: u32,
        limit_millis: u64,
    },
    /// Holds an election between two clients for each of these times, after which its leader resigns.
    /// Counts the median microseconds until the other client leads.
    Resign {
        endpoint: Endpoint,
        prefix: String,
        after_millis: Vec<u64>,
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
    /// `SET NX PX` and a compare-and-delete.
    Recipe,
    Rslock,
    DistributedLock,
    Redisson,
    Redsync,
    Rueidislock,
    /// `INSERT` and `DELETE`.
    SqlRecipe,
    /// PostgreSQL's advisory locks.
    Advisory,
    /// etcd's `concurrency` package.
    Concurrency,
    Curator,
    /// client-go's `leaderelection`.
    ClientGo,
    /// A `PUT` with `If-None-Match`, and a `DELETE`.
    ObjectRecipe,
    /// An upsert and a delete.
    MongoRecipe,
    /// Tokio's own locks, with all tasks in one process.
    Local,
    /// The body alone. Every worker has this.
    NoLock,
    /// The load on a worker that serves HTTP: a cycle is one request.
    #[value(skip)]
    HttpClient,
}

/// Where a store is.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Endpoint {
    pub store: Store,
    /// For dlock, and for the peers that take a URL.
    pub url: String,
    /// Each server as `host:port`, with a primary before its replica.
    pub addresses: Vec<String>,
    /// The certificate authority, if the store speaks TLS.
    pub ca: Option<PathBuf>,
    /// What else a peer needs to reach it, by the names that the peer's client uses.
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Store {
    Redis,
    /// Redis with a memory limit and the policy `volatile-lru`, as hosted services have it.
    EvictingRedis,
    /// Valkey 9, which has a compare-and-delete of its own.
    Valkey,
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
    Kubernetes,
    Minio,
    Mongodb,
}

/// A contender's settings. Those that do not apply to it are `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Tuning {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Flavor>,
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

/// Of Tokio's runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Flavor {
    MultiThread,
    CurrentThread,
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
    /// Where calls arrive by themselves, about the most that run at once.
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
    /// Sleeps for 0.1 ms.
    Brief,
    /// Sleeps for 1 ms.
    Pause,
    /// Reads [`STOCK_KEY`] from Redis, and writes back one less.
    Sale,
}

impl Body {
    /// How long it sleeps.
    pub const fn sleep(self) -> Duration {
        match self {
            Self::Empty | Self::Sale => Duration::ZERO,
            Self::Brief => Duration::from_micros(100),
            Self::Pause => Duration::from_millis(1),
        }
    }
}

/// What runs the tasks. Only the Rust worker has a choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Schedule {
    OneRuntime,
    /// Eight current-thread runtimes.
    ManyRuntimes,
    /// As `OneRuntime`, but all tasks start a cycle together, every 20 ms.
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
            schedule: Schedule::OneRuntime,
        }
    }

    /// Whether each body adds one to the ledger's counter for each of its keys.
    pub fn counts_updates(&self) -> bool {
        self.mode == Mode::Exclusive && self.keys != Keys::Fresh
    }
}
