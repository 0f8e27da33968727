//! RESP2, the protocol of Redis.
//!
//! A service's calls come one by one and find the processor's caches cold, so each costs in proportion to
//! the code that it runs. A general client's queues and parser took a quarter of dlock's time on a call.

mod command;
mod decoder;
mod value;

pub(super) use self::command::{Command, command};
pub(super) use self::decoder::ReplyDecoder;
pub(super) use self::value::{FromValue, Value, parse};
