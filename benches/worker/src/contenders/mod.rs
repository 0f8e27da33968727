//! The locks that the Rust worker runs.

pub mod local;
pub mod ours;
pub mod record_peers;
pub mod redis_peers;
pub mod sql_peers;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use protocol::{Connect, Mode};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, MutexGuard};

use crate::timer::Pauses;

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

    /// An axum handler that locks the order in its path around a pause.
    fn route(self: Arc<Self>, pauses: Pauses) -> MethodRouter {
        post(async move |Path(number): Path<u64>| {
            let claim = Claim {
                task: number as usize,
                key: Key::order(number),
                second_key: None,
                mode: Mode::Exclusive,
                end: Instant::now(),
            };
            let body = async { pauses.pause().await.map(|()| Duration::ZERO) };
            match self.cycle(claim, body).await {
                Ok(_) => StatusCode::NO_CONTENT,
                Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
            }
        })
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
    /// When the run's time is up.
    pub end: Instant,
}

/// The run's time was up before the lock was free, and the body did not run.
#[derive(Debug)]
pub struct GaveUp;

impl Display for GaveUp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the lock was not free in time")
    }
}

/// Each contender formats its key once a cycle, as a service would.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub prefix: &'a str,
    pub number: u64,
}

impl Key<'static> {
    pub fn order(number: u64) -> Self {
        Self {
            prefix: "order:",
            number,
        }
    }
}

impl Display for Key<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.prefix, self.number)
    }
}

/// How a polling peer waits between tries.
#[derive(Clone, Copy)]
struct Retry {
    below_ms: u64,
}

impl Retry {
    fn of(connect: &Connect) -> Self {
        Self {
            below_ms: connect.tuning.retry_ms.unwrap_or(0).into(),
        }
    }

    async fn sleep(self) {
        if self.below_ms > 0 {
            tokio::time::sleep(Duration::from_micros(fastrand::u64(..self.below_ms * 1000))).await;
        }
    }

    /// For a slow store, on which the waiters that are left at the end would take seconds.
    async fn sleep_or_give_up(self, claim: Claim<'_>) -> Result<()> {
        let slept = tokio::time::timeout_at(claim.end.into(), self.sleep()).await;
        match slept.is_ok() && Instant::now() < claim.end {
            true => Ok(()),
            false => Err(anyhow::Error::msg(GaveUp)),
        }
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

impl<T> Pool<Mutex<T>> {
    /// The first that is free, so that a light load keeps to a few warm connections.
    async fn take(&self, claim: Claim<'_>) -> MutexGuard<'_, T> {
        match self.0.iter().find_map(|member| member.try_lock().ok()) {
            Some(free) => free,
            None => self.of(claim).lock().await,
        }
    }
}
