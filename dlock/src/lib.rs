//! A distributed lock for Rust services on Tokio, on Redis, SQL, etcd or ZooKeeper.
//!
//! ```
//! use dlock::distributed_lock;
//!
//! #[distributed_lock(key = "order:<id>", lease = "10s")]
//! async fn pay(id: u64) -> Result<String, dlock::Error> {
//!     // No other call, in any process, is here with the same `id`.
//!     Ok(format!("order {id} is paid"))
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), dlock::Error> {
//!     dlock::init("memory://").await?; // or redis://…, postgres://…, etcd://…
//!     println!("{}", pay(42).await?);
//!     Ok(())
//! }
//! ```
//!
//! Without the lock the body does not start, and if the lock is lost the body is dropped. The lease is
//! renewed in the background. A holder that is frozen cannot be stopped, so each hold has a
//! [fence](Guard::fence) with which the protected system can refuse it.
//!
//! | To | Use |
//! |---|---|
//! | Lock a function | [`distributed_lock`] |
//! | Lock a block, or hold a [`Guard`] | [`Mutex`], [`RwLock`], [`Semaphore`] |
//! | Run a job once and share its result | `Once`, `distributed_once`, `Schedule` |
//! | Let work outlive a cancelled caller | [`finish`] |
//! | Choose a leader | [`Election`] |
//! | Connect, or see who holds a key | [`init`], [`Client`] |
//! | Support another store | [`backend`] |
//!
//! | Cargo feature | Adds |
//! |---|---|
//! | `redis` (default) | `redis://`, `valkey://`, `redis+unix://`, `redis+sentinel://`, `redis+cluster://`, `redlock://` |
//! | `postgres`, `mysql`, `sqlite` | Those URLs, and the `sql` module for your own transactions |
//! | `etcd` | `etcd://`. Building it needs `protoc`. |
//! | `zookeeper` | `zk://` |
//! | `tls` | TLS for each of those stores |
//! | `kubernetes-latest` | `kubernetes://`. If you choose a version of `k8s-openapi` yourself, use `kubernetes`. |
//! | `object-store` | `s3://`, `gs://` and `az://` |
//! | `mongodb` | `mongodb://` and `mongodb+srv://` |
//! | `axum` | [`Error`] as a response, and the layers in the `axum` module |
//! | `once` | `Once` and its attribute |
//! | `schedule` | `Schedule`, for cron jobs |
//! | `metrics` | Wait and hold times, and counts of what goes wrong |
//! | `conformance` | The test suite for a backend of your own |
//! | `cli` | The `dlock` command |

#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "axum")]
pub mod axum;
pub mod backend;
mod client;
mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
mod credentials;
mod error;
mod fork;
mod host;
mod info;
mod limits;
mod lock;
#[doc(hidden)]
pub mod macro_support;
mod observe;
mod registry;
#[cfg(feature = "schedule")]
mod schedule;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub mod sql;
mod store_error;

pub use backend::ForceUnlock;
pub use client::{Client, ClientBuilder, Listing, init, init_with};
pub use credentials::Credentials;
#[doc = include_str!("distributed_lock.md")]
pub use dlock_macros::distributed_lock;
#[cfg(feature = "once")]
#[doc = include_str!("distributed_once.md")]
pub use dlock_macros::distributed_once;
pub use error::{Error, LossReason};
pub use info::{Finding, HoldState, Holder, LockInfo, Mode, Process};
pub use limits::{MAX_KEY_BYTES, MAX_KEYS, MAX_LEASE, MIN_LEASE};
#[cfg(feature = "once")]
pub use lock::Once;
pub use lock::{
    Election, Finish, Follower, Guard, Mutex, OnCancel, OnDoubt, OnLost, RwLock, Semaphore, finish,
};
#[cfg(feature = "schedule")]
pub use schedule::{Schedule, Tick};

/// Locks dlock's own state. A panic fails one call, so it must not poison those that follow.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
