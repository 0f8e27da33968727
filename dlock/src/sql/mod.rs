//! Locks that live in your own [sqlx] transaction, on PostgreSQL, MySQL, MariaDB or SQLite.
//!
//! | Helper | What it does |
//! |---|---|
//! | [`Pessimistic`] | Locks keys until the transaction ends. |
//! | [`Optimistic`] | Reads with no lock, and reads again if a row's version has moved. |
//! | [`Fences`] | Refuses the write of a holder whose lock has passed on, whatever store held it. |
//!
//! Each takes a pool of `sqlx::Any` or of one database's own driver. Only [`Fences`] involves a
//! [`Client`](crate::Client).

mod database;
mod error;
mod fences;
mod optimistic;
mod pessimistic;
#[cfg(feature = "axum")]
mod response;
mod table;

pub use database::Database;
pub use error::Error;
pub use fences::Fences;
pub use optimistic::Optimistic;
pub use pessimistic::{Pessimistic, TryLock};
