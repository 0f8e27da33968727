//! Support for axum: layers that let requests finish and make them idempotent, and errors as responses.
//!
//! A handler can return [`Error`](crate::Error), or convert it to `StatusCode`, `(StatusCode, String)` or
//! `Response`. A response never names the key, the holder or the store.

mod finish;
#[cfg(feature = "once")]
mod idempotency;
mod response;

pub use self::finish::{FinishLayer, FinishService};
#[cfg(feature = "once")]
pub use self::idempotency::{IdempotencyLayer, IdempotencyService};
