//! The read-write lock.

use super::methods::{acquirers, options, run_body};
use super::request::{Keys, Request};
use crate::Mode;

/// A lock with many readers or one writer. The [`Mutex`](crate::Mutex) on the same key is its write side.
///
/// A waiting writer holds back readers that come after it, so it is never starved. Each reader has a
/// lease of its own. A writer's call chain may read; a reader's that asks to write fails at once.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), dlock::Error> {
/// # dlock::init("memory://").await?;
/// let prices = dlock::RwLock::new("prices");
/// let readers = (prices.read().await?, prices.read().await?);
/// assert!(prices.try_write().await?.is_none());
///
/// drop(readers);
/// assert!(prices.try_write().await?.is_some());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a RwLock does nothing until it is locked"]
pub struct RwLock(Request);

impl RwLock {
    /// The lock on `key`, which is 1 to 1,024 bytes of any text.
    pub fn new(key: impl AsRef<str>) -> Self {
        Self(Request::new(Keys::one(key), Mode::Exclusive))
    }

    /// One lock on several keys, as [`Mutex::all`](crate::Mutex::all).
    pub fn all(keys: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self(Request::new(Keys::several(keys), Mode::Exclusive))
    }

    options!();
    acquirers!("a read lock", reading: read, try_read, run_read, try_run_read, blocking_read, blocking_run_read);
    acquirers!("the write lock", writing: write, try_write, run_write, try_run_write, blocking_write, blocking_run_write);

    fn reading(&self) -> Request {
        let mut request = self.writing();
        request.mode = Mode::Shared;
        request
    }

    fn writing(&self) -> Request {
        self.0.clone()
    }
}

run_body!(RwLock, |_| Mode::Shared);
