//! Which of Redis's errors are worth waiting out.

use std::error::Error;

use super::address::Address;
use crate::backend::{StoreError, StoreErrorKind};

/// Whether the server says this to a connection that it is about to close, whatever it was asked.
pub(super) fn turns_away(text: &str) -> bool {
    text.starts_with("DENIED") || text.starts_with("ERR max number of clients")
}

/// Whether the server lacks the command, or keeps this user from it.
pub(super) fn is_forbidden(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let signs = [
        "noperm",
        "acl failure",
        "the user executing the script",
        "unknown command",
        "unknown redis command",
        "unsupported command",
        "not allowed",
        "disabled",
    ];
    // A server that is full, or cannot save, refuses writes only for as long as that lasts.
    let will_pass = text.contains("oom command") || text.contains("misconf");
    !will_pass && signs.iter().any(|sign| text.contains(sign))
}

/// Whether the server has become a replica.
pub(super) fn is_demotion(text: &str) -> bool {
    ["READONLY", "MASTERDOWN", "UNBLOCKED"]
        .iter()
        .any(|code| text.contains(code))
}

pub(super) fn from_server(address: &Address, text: &str) -> StoreError {
    // The arguments that a server quotes back may be long, and help nobody.
    let (text, _) = text.split_once(", with args").unwrap_or((text, ""));
    let shown: String = text.chars().filter(|c| !c.is_control()).take(300).collect();
    if text.starts_with("NOAUTH") || text.contains("unauthenticated") {
        StoreError::config(format!(
            "Redis at {address} needs a password, as in redis://:password@host"
        ))
    } else if is_forbidden(text) || text.starts_with("DENIED") {
        StoreError::config(format!(
            "Redis at {address} refuses what dlock's scripts need: {shown}"
        ))
    } else {
        StoreError::unavailable(format!("Redis at {address} answered: {shown}"))
    }
}

pub(super) fn unreachable(
    address: &Address,
    error: impl Error + Send + Sync + 'static,
) -> StoreError {
    let message = format!("cannot reach Redis at {address}: {error}");
    StoreError::with_source(StoreErrorKind::Unavailable, message, error)
}

/// A port that wants TLS resets a connection that starts without it.
pub(super) fn hung_up(address: &Address, error: std::io::Error) -> StoreError {
    let message = format!(
        "cannot reach Redis at {address}: it hung up before its first reply; if it needs TLS, use rediss://"
    );
    StoreError::with_source(StoreErrorKind::Unavailable, message, error)
}

pub(super) fn silent(address: &Address) -> StoreError {
    StoreError::unavailable(format!("Redis at {address} did not answer in time"))
}

pub(super) fn unexpected_reply() -> StoreError {
    StoreError::unavailable("Redis sent a reply that dlock does not understand")
}
