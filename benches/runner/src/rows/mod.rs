//! Every load that is measured, and its target.

mod back_to_back;
mod contended;
mod cost;
mod extra;
mod steady;

use anyhow::{Result, bail};
use protocol::Library::{self, *};
use protocol::{Keys, Load, Mode, Store};

use crate::comparison::{Comparison, Target};
use crate::outcome::Check;
use crate::stores::Deployment;

/// The README's table, before the row in which dlock's lead is smallest.
pub const HEADLINE: [&str; 9] = [
    "steady-200",
    "steady-2000",
    "steady-20000",
    "distant-steady-2000",
    "postgres-steady-2000",
    "etcd-steady-200",
    "http",
    "fresh-1",
    "fresh-256",
];

const REDIS_PEERS: &[Library] = &[
    Recipe,
    Rslock,
    DistributedLock,
    Redisson,
    Redsync,
    Rueidislock,
];
const RUST_PEERS: &[Library] = &[Recipe, Rslock, DistributedLock];
/// For rows that repeat others on another server: the two that lead there, and the one made for newer servers.
const LEADING_PEERS: &[Library] = &[Recipe, Rslock, Rueidislock];

pub struct Row {
    pub name: String,
    pub title: String,
    pub measure: Measure,
}

pub enum Measure {
    Compare(Comparison),
    /// On a Redis server of its own. It is told whether to be quick.
    Cost(fn(bool) -> Result<Vec<Check>>),
    /// A `Cost` that mostly sleeps, and so runs beside the others.
    Watch(fn(bool) -> Result<Vec<Check>>),
    OnStore(Store, fn(&Deployment) -> Result<Vec<Check>>),
}

impl Row {
    pub fn comparison(&self) -> Option<&Comparison> {
        match &self.measure {
            Measure::Compare(comparison) => Some(comparison),
            _ => None,
        }
    }

    /// The store whose servers it shares with other rows.
    pub fn store(&self) -> Option<Store> {
        match &self.measure {
            Measure::Compare(comparison) => Some(comparison.store),
            Measure::OnStore(store, _) => Some(*store),
            Measure::Cost(_) | Measure::Watch(_) => None,
        }
    }

    pub fn has_target(&self) -> bool {
        self.comparison()
            .is_none_or(|comparison| !comparison.targets.is_empty())
    }

    pub fn is_extra(&self) -> bool {
        self.is_named("extra")
    }

    /// In whole, or by its first words.
    fn is_named(&self, words: &str) -> bool {
        format!("{}-", self.name).starts_with(&format!("{words}-"))
    }
}

impl Comparison {
    /// The store's name is put before `title`.
    fn row(self, name: impl Into<String>, title: impl AsRef<str>, targets: &[Target]) -> Row {
        Row {
            name: name.into(),
            title: format!("{}, {}", names(self.store).1, title.as_ref()),
            measure: Measure::Compare(Self {
                targets: targets.into(),
                ..self
            }),
        }
    }
}

/// The rows that any of `wanted` names; all, if there is none.
pub fn select(wanted: &[String]) -> Result<Vec<Row>> {
    let mut rows = all();
    if let Some(words) = wanted
        .iter()
        .find(|words| !rows.iter().any(|row| row.is_named(words)))
    {
        bail!("no row is named {words:?}: see --list");
    }
    rows.retain(|row| wanted.is_empty() || wanted.iter().any(|words| row.is_named(words)));
    Ok(rows)
}

/// On one store they run in this order, so light loads come before those that leave it work to do.
pub fn all() -> Vec<Row> {
    let groups = [
        steady::rows,
        back_to_back::rows,
        contended::rows,
        extra::rows,
        cost::rows,
    ];
    groups.into_iter().flat_map(|rows| rows()).collect()
}

/// In the names of rows, and in their titles.
fn names(store: Store) -> (&'static str, &'static str) {
    match store {
        Store::Redis => ("redis", "Redis"),
        Store::EvictingRedis => ("evicting", "Redis that may evict"),
        Store::Valkey => ("valkey", "Valkey"),
        Store::DistantRedis => ("distant", "Redis 1 ms away"),
        Store::TlsRedis => ("tls", "Redis over TLS"),
        Store::Redlock => ("redlock", "Redlock on 3 servers"),
        Store::Replica => ("replica", "Redis with a replica"),
        Store::Cluster => ("cluster", "Redis Cluster of 3"),
        Store::Postgres => ("postgres", "PostgreSQL"),
        Store::Mariadb => ("mariadb", "MariaDB"),
        Store::Sqlite => ("sqlite", "SQLite"),
        Store::Etcd => ("etcd", "etcd"),
        Store::Zookeeper => ("zookeeper", "ZooKeeper"),
        Store::Kubernetes => ("kubernetes", "Kubernetes"),
        Store::Minio => ("minio", "MinIO"),
        Store::Mongodb => ("mongodb", "MongoDB"),
    }
}

/// Against all that can lock there with the same promise.
fn on(store: Store, load: Load) -> Comparison {
    let peers: &[Library] = match store {
        Store::Redis | Store::DistantRedis => REDIS_PEERS,
        Store::EvictingRedis | Store::Valkey => LEADING_PEERS,
        Store::TlsRedis => &[Recipe, Rslock],
        Store::Redlock => &[Rslock, Redsync],
        Store::Replica => &[Recipe, Redisson],
        Store::Cluster => &[Redisson],
        Store::Postgres | Store::Mariadb | Store::Sqlite => &[SqlRecipe],
        Store::Etcd => &[Concurrency],
        Store::Zookeeper => &[Curator],
        Store::Kubernetes => &[ClientGo],
        Store::Minio => &[ObjectRecipe],
        Store::Mongodb => &[MongoRecipe],
    };
    Comparison::new(store, load, peers)
}

/// No other peer has read locks, semaphores or locks on several keys.
fn against_redisson(load: Load) -> Comparison {
    Comparison::new(Store::Redis, load, &[Redisson])
}

fn one_key(tasks: u64) -> Load {
    Load {
        keys: Keys::One,
        key_count: 1,
        ..Load::fresh(tasks)
    }
}

fn reading(load: Load) -> Load {
    Load {
        mode: Mode::Read,
        ..load
    }
}

fn semaphore(permits: u32) -> Load {
    Load {
        mode: Mode::Semaphore,
        permits,
        ..one_key(64)
    }
}
