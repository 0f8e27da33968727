//! The exclusive lock.

use super::methods::{acquirers, options, run_body};
use super::request::{Keys, Request};
use crate::Mode;

/// A lock with one holder at a time, across every process that uses the same store and key.
///
/// A `Mutex` is only a key and some options, so it is cheap to make where it is needed.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), dlock::Error> {
/// # dlock::init("memory://").await?;
/// let total = dlock::Mutex::new("order:42")
///     .run(async |guard| {
///         println!("charging under fence {}", guard.fence());
///         Ok::<_, dlock::Error>(19_99)
///     })
///     .await?;
/// # assert_eq!(total, 19_99);
/// # Ok(()) }
/// ```
///
/// Prefer [`run`](Self::run) to [`lock`](Self::lock): it stops the work if the lock is lost, and lets
/// nested calls re-enter. A panic poisons nothing: the key is free again after the lock delay.
#[derive(Clone, Debug)]
#[must_use = "a Mutex does nothing until it is locked"]
pub struct Mutex(Request);

impl Mutex {
    /// The lock on `key`, which is 1 to 1,024 bytes of any text.
    pub fn new(key: impl AsRef<str>) -> Self {
        Self(Request::new(Keys::one(key), Mode::Exclusive))
    }

    /// One lock on up to 1,000 keys: all of them, or none.
    ///
    /// They are taken in byte order, whatever their order here, so two such locks never deadlock. With
    /// no keys, it locks nothing.
    pub fn all(keys: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self(Request::new(Keys::several(keys), Mode::Exclusive))
    }

    options!();
    acquirers!("the lock", request: lock, try_lock, run, try_run, blocking_lock, blocking_run);

    #[inline]
    fn request(&self) -> Request {
        self.0.clone()
    }
}

run_body!(Mutex, std::convert::identity);
