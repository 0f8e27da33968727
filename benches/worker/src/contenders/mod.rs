//! The locks that the Rust worker runs.

mod local;
pub mod ours;
pub mod redis_peers;
mod sql_peers;

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::{Result, bail};
use protocol::{Connect, Library, Mode};
use tokio::runtime::Handle;

use crate::tasks::{Connected, Session};

/// The peers' lease, which is dlock's default.
const LEASE: Duration = Duration::from_secs(30);

/// A cycle, or the body inside it. Either yields how long the lock took to get.
pub trait Timed: Future<Output = Result<Duration>> + Send {}
impl<F: Future<Output = Result<Duration>> + Send> Timed for F {}

pub trait Contender: Sized + Send + Sync + 'static {
    /// Whether the store has confirmed the release when a cycle ends.
    const AWAITS_RELEASE: bool = true;

    async fn connect(connect: &Connect) -> Result<Self>;

    /// Locks, runs `body` and releases.
    fn cycle(&self, claim: Claim<'_>, body: impl Timed) -> impl Timed;

    /// The same on a plain thread.
    fn blocking_cycle(
        &self,
        runtime: &Handle,
        claim: Claim<'_>,
        body: impl Timed,
    ) -> Result<Duration> {
        runtime.block_on(self.cycle(claim, body))
    }

    /// Waits until every release has reached the store. No cycle follows.
    async fn settle(&self) {}
}

#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub task: usize,
    pub key: Key<'a>,
    pub second_key: Option<Key<'a>>,
    pub mode: Mode,
}

/// Each contender formats its key once a cycle, as a service would.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub prefix: &'a str,
    pub number: u64,
}

impl Display for Key<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.prefix, self.number)
    }
}

pub fn connect(connect: &Connect) -> Result<Box<dyn Session>> {
    match connect.library {
        Library::Macro => Connected::<ours::Attribute>::open(connect),
        Library::Guard => Connected::<ours::Guards>::open(connect),
        Library::Recipe => Connected::<redis_peers::Recipe>::open(connect),
        Library::Rslock => Connected::<redis_peers::Rslock>::open(connect),
        Library::DistributedLock => Connected::<redis_peers::DistributedLockRedis>::open(connect),
        Library::SqlRecipe => Connected::<sql_peers::Recipe>::open(connect),
        Library::Advisory => Connected::<sql_peers::Advisory>::open(connect),
        Library::Local => Connected::<local::Local>::open(connect),
        other => bail!("{other:?} is not written in Rust"),
    }
}

/// Connections that tasks share by their number, with no checkout to pay for.
struct Pool<T>(Vec<T>);

impl<T> Pool<T> {
    async fn open(connect: &Connect, open: impl AsyncFn() -> Result<T>) -> Result<Self> {
        let mut members = Vec::new();
        for _ in 0..connect.tuning.connections.unwrap_or(1) {
            members.push(open().await?);
        }
        Ok(Self(members))
    }

    fn of(&self, claim: Claim<'_>) -> &T {
        &self.0[claim.task % self.0.len()]
    }
}
