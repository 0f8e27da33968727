//! The counted lock.

use super::methods::{acquirers, options, run_body};
use super::request::{Keys, Request};
use crate::Mode;

/// A lock with at most so many holders at once. A dead holder's permit returns when its lease ends.
///
/// Every caller of one key must give the same number of permits. One that disagrees with the current
/// holders gets [`Error::Config`](crate::Error::Config). A nested call shares its callers' permit, or takes a
/// free one if another nested call is using that.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), dlock::Error> {
/// # dlock::init("memory://").await?;
/// let exports = dlock::Semaphore::new("exports", 2);
/// let _running = (exports.acquire().await?, exports.acquire().await?);
/// assert!(exports.try_acquire().await?.is_none());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a Semaphore does nothing until a permit is acquired"]
pub struct Semaphore(Request);

impl Semaphore {
    /// The semaphore on `key`, with at least one permit.
    pub fn new(key: impl AsRef<str>, permits: u32) -> Self {
        Self(Request::new(Keys::one(key), Mode::Counted { permits }))
    }

    options!();
    acquirers!("a permit", request: acquire, try_acquire, run, try_run, blocking_acquire, blocking_run);

    fn request(&self) -> Request {
        self.0.clone()
    }
}

run_body!(Semaphore, std::convert::identity);
