//! A distributed lock for Rust services on Tokio.

#![warn(missing_docs)]

#[cfg(feature = "axum")]
mod axum;
pub mod backend;
mod client;
mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
mod error;
mod info;
mod limits;
mod lock;
#[doc(hidden)]
pub mod macro_support;
mod observe;
mod registry;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub mod sql;

pub use client::{Client, ClientBuilder, Listing, init, init_with};
#[doc = include_str!("distributed_lock.md")]
pub use dlock_macros::distributed_lock;
pub use error::{Error, LossReason};
pub use info::{Finding, Holder, LockInfo, Mode, Process};
pub use limits::{MAX_KEY_BYTES, MAX_KEYS, MAX_LEASE, MIN_LEASE};
pub use lock::{Election, Follower, Guard, Mutex, OnLost, RwLock, Semaphore};
