//! A distributed lock for Rust services on Tokio.

#![warn(missing_docs)]

pub mod backend;
mod error;
mod info;

pub use error::{Error, LossReason};
pub use info::{Finding, Holder, LockInfo, Mode, Process};
