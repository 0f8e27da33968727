//! Every load that is measured, and its target.

use anyhow::{Result, bail};
use protocol::Library::{self, *};
use protocol::{Body, Keys, Load, Mode, Schedule, Store};

use crate::costs;
use crate::judge::Target::{self, *};
use crate::kept;
use crate::results::Check;

pub const DLOCK: [Library; 2] = [Macro, Guard];
const REDIS_PEERS: &[Library] = &[Recipe, Rslock, DistributedLock, Redisson, Redsync];
const RUST_PEERS: &[Library] = &[Recipe, Rslock, DistributedLock];

pub struct Row {
    pub name: String,
    pub title: String,
    pub measure: Measure,
}

pub enum Measure {
    Compare(Comparison),
    /// Told whether to be quick.
    Cost(fn(bool) -> Result<Vec<Check>>),
}

#[derive(Clone)]
pub struct Comparison {
    pub store: Store,
    pub processes: usize,
    pub load: Load,
    /// Keys are padded to about this many bytes.
    pub key_bytes: usize,
    pub peers: &'static [Library],
    /// Shown beside the peers, but not a peer.
    pub beside: Option<Library>,
    pub targets: Vec<Target>,
}

impl Row {
    pub fn has_target(&self) -> bool {
        match &self.measure {
            Measure::Compare(comparison) => !comparison.targets.is_empty(),
            Measure::Cost(_) => true,
        }
    }
}

impl Comparison {
    pub fn new(store: Store, load: Load, peers: &'static [Library]) -> Self {
        Self {
            store,
            processes: 1,
            load,
            key_bytes: 0,
            peers,
            beside: None,
            targets: Vec::new(),
        }
    }

    pub fn contenders(&self) -> impl Iterator<Item = Library> {
        // The attribute is for async functions.
        let blocking = self.load.schedule == Schedule::Blocking;
        let ours = DLOCK
            .into_iter()
            .filter(move |&way| !blocking || way == Guard);
        ours.chain(self.peers.iter().copied()).chain(self.beside)
    }

    /// How many usual turns one of this row's lasts. Tasks take a while to pile up behind the most popular
    /// of skewed keys, and until they have, a rate is higher than that key could sustain.
    pub fn turns_to_settle(&self) -> u32 {
        if self.load.keys == Keys::Skewed { 5 } else { 1 }
    }

    fn processes(self, processes: usize) -> Self {
        Self { processes, ..self }
    }

    fn beside(self, beside: Option<Library>) -> Self {
        Self { beside, ..self }
    }

    fn row(self, name: impl Into<String>, title: impl Into<String>, targets: &[Target]) -> Row {
        Row {
            name: name.into(),
            title: title.into(),
            measure: Measure::Compare(Self {
                targets: targets.into(),
                ..self
            }),
        }
    }
}

/// The rows that any of `wanted` names, in whole or by its first words; all, if there is none.
pub fn select(wanted: &[String]) -> Result<Vec<Row>> {
    let names =
        |word: &String, row: &Row| format!("{}-", row.name).starts_with(&format!("{word}-"));
    let mut rows = all();
    if let Some(word) = wanted
        .iter()
        .find(|word| !rows.iter().any(|row| names(word, row)))
    {
        bail!("no row is named {word:?}: see --list");
    }
    rows.retain(|row| wanted.is_empty() || wanted.iter().any(|word| names(word, row)));
    Ok(rows)
}

pub fn all() -> Vec<Row> {
    let groups = [
        fresh_keys(),
        contended(),
        deployments(),
        other_stores(),
        cost(),
        untargeted(),
    ];
    groups.into_iter().flatten().collect()
}

fn fresh_keys() -> Vec<Row> {
    let near = [(1, 1.5), (8, 2.0), (64, 2.0), (256, 2.5), (1024, 2.5)].map(|(tasks, times)| {
        let title = format!("Redis, {}, fresh keys", count_tasks(tasks));
        redis(Load::fresh(tasks)).row(format!("fresh-{tasks}"), title, &[Speed(times)])
    });
    let far = [1, 256].map(|tasks| {
        let title = format!("Redis 1 ms away, {}, fresh keys", count_tasks(tasks));
        distant(Load::fresh(tasks)).row(format!("distant-{tasks}"), title, &[Speed(1.9)])
    });
    near.into_iter().chain(far).collect()
}

fn contended() -> Vec<Row> {
    let sale = Load {
        body: Body::Sale,
        ..one_key(64)
    };
    let skewed = Load {
        keys: Keys::Skewed,
        key_count: 10_000,
        body: Body::Pause,
        ..Load::fresh(64)
    };
    let transfers = Load {
        keys: Keys::Pair,
        key_count: 100,
        ..Load::fresh(32)
    };
    vec![
        redis(one_key(64)).processes(4).row(
            "hot-crowd",
            "Redis, one key, 4 processes of 64 tasks",
            &[Speed(20.0), FairShare(0.8)],
        ),
        distant(one_key(1)).processes(8).row(
            "hot-distant",
            "Redis 1 ms away, one key, 8 processes of 1 task",
            &[Speed(1.5), LongestWait(0.5)],
        ),
        distant(sale).processes(2).beside(Some(Local)).row(
            "flash-sale",
            "Redis 1 ms away, a flash sale, 2 processes of 64 tasks",
            &[Speed(1.9), OfLocalMutex(0.9)],
        ),
        redis(skewed).processes(4).row(
            "skewed",
            "Redis, 10,000 skewed keys, 1 ms body, 4 processes of 64 tasks",
            &[Speed(2.0), P99Wait(0.5)],
        ),
        against_redisson(transfers).processes(2).row(
            "transfers",
            "Redis, two of 100 keys, 2 processes of 32 tasks",
            &[Speed(2.0)],
        ),
        against_redisson(reading(one_key(64))).row(
            "read-lock",
            "Redis, 64 tasks reading one key",
            &[Speed(2.0)],
        ),
        against_redisson(semaphore(16)).row(
            "semaphore",
            "Redis, 64 tasks sharing 16 permits",
            &[Speed(2.0)],
        ),
    ]
}

fn deployments() -> Vec<Row> {
    let row = |name, title, store, peers| {
        let title = format!("{title}, 256 tasks, fresh keys");
        Comparison::new(store, Load::fresh(256), peers).row(name, title, &[Speed(2.0)])
    };
    vec![
        row(
            "redlock",
            "Redlock on 3 servers",
            Store::Redlock,
            &[Rslock, Redsync],
        ),
        row(
            "replica",
            "Redis with a replica",
            Store::Replica,
            &[Redisson],
        ),
        row("cluster", "Redis Cluster of 3", Store::Cluster, &[Redisson]),
    ]
}

fn other_stores() -> Vec<Row> {
    let stores: [(_, _, _, &[Library]); 5] = [
        ("postgres", "PostgreSQL", Store::Postgres, &[SqlRecipe]),
        ("mariadb", "MariaDB", Store::Mariadb, &[SqlRecipe]),
        ("sqlite", "SQLite", Store::Sqlite, &[SqlRecipe]),
        ("etcd", "etcd", Store::Etcd, &[Concurrency]),
        ("zookeeper", "ZooKeeper", Store::Zookeeper, &[Curator]),
    ];
    let mut rows = Vec::new();
    for (name, title, store, peers) in stores {
        for (tasks, times) in [(1, 1.0), (64, 2.0)] {
            let title = format!("{title}, {}, fresh keys", count_tasks(tasks));
            let comparison = Comparison::new(store, Load::fresh(tasks), peers)
                .beside((store == Store::Postgres).then_some(Advisory));
            rows.push(comparison.row(format!("{name}-{tasks}"), title, &[Speed(times)]));
        }
        if matches!(store, Store::Etcd | Store::Zookeeper) {
            let title = format!("{title}, one key, 2 processes of 8 tasks");
            let comparison = Comparison::new(store, one_key(8), peers).processes(2);
            rows.push(comparison.row(format!("{name}-hot"), title, &[Speed(1.0)]));
        }
    }
    rows
}

fn cost() -> Vec<Row> {
    let row = |name: &str, title: &str, cost| Row {
        name: format!("cost-{name}"),
        title: title.into(),
        measure: Measure::Cost(cost),
    };
    vec![
        row("command", "`dlock run KEY -- true`", costs::command),
        row("reentry", "Re-entry", costs::reentry),
        row("held", "100,000 locks held for three leases", costs::held),
        row("million", "1,000,000 locks held", costs::million),
        row("waiting", "10,000 tasks waiting on one key", costs::waiting),
        row("idle", "An idle client", costs::idle),
        row(
            "once",
            "900 callers in 3 processes, one result that takes 0.5 s",
            kept::shared,
        ),
        row("kept", "256 tasks reading kept results", kept::read),
        row("expiry", "100,000 kept results that expire", kept::expiry),
    ]
}

fn untargeted() -> Vec<Row> {
    let scheduled = |schedule, tasks| {
        let load = Load {
            schedule,
            ..Load::fresh(tasks)
        };
        Comparison::new(Store::Redis, load, RUST_PEERS)
    };
    let long_keys = Comparison {
        key_bytes: 1000,
        ..redis(Load::fresh(256))
    };
    let tls = Comparison::new(Store::TlsRedis, Load::fresh(256), &[Recipe, Rslock]);
    let row = |name, title, comparison: Comparison| {
        comparison.row(format!("extra-{name}"), format!("Redis, {title}"), &[])
    };
    vec![
        row(
            "long-keys",
            "256 tasks, fresh keys of 1,000 bytes",
            long_keys,
        ),
        row(
            "current-thread",
            "256 tasks on a current-thread runtime",
            scheduled(Schedule::CurrentThread, 256),
        ),
        row(
            "many-runtimes",
            "256 tasks on 8 runtimes",
            scheduled(Schedule::ManyRuntimes, 256),
        ),
        row(
            "bursts",
            "a burst of 512 tasks every 20 ms",
            scheduled(Schedule::Bursts, 512),
        ),
        row(
            "blocking",
            "`blocking_lock` on 16 threads",
            scheduled(Schedule::Blocking, 16),
        ),
        row("tls", "256 tasks over TLS", tls),
        row(
            "relock",
            "1 task locking one key again and again",
            redis(one_key(1)),
        ),
        row(
            "read-lock",
            "64 tasks reading fresh keys",
            against_redisson(reading(Load::fresh(64))),
        ),
        row(
            "semaphore",
            "64 tasks sharing 64 permits",
            against_redisson(semaphore(64)),
        ),
    ]
}

fn redis(load: Load) -> Comparison {
    Comparison::new(Store::Redis, load, REDIS_PEERS)
}

fn distant(load: Load) -> Comparison {
    Comparison::new(Store::DistantRedis, load, REDIS_PEERS)
}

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

fn count_tasks(tasks: u64) -> String {
    format!("{tasks} task{}", if tasks == 1 { "" } else { "s" })
}
