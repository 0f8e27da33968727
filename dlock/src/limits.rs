//! The limits on keys and durations, which are the same on every backend.

use std::time::Duration;

use humantime::format_duration;

use crate::Error;

/// The longest key, in bytes.
pub const MAX_KEY_BYTES: usize = 1024;
/// The most keys in one multi-lock.
pub const MAX_KEYS: usize = 1000;
/// The shortest lease.
pub const MIN_LEASE: Duration = Duration::from_millis(100);
/// The longest lease.
pub const MAX_LEASE: Duration = Duration::from_secs(24 * 60 * 60);

/// The largest result that is kept, as JSON.
pub(crate) const MAX_RESULT_BYTES: usize = 256 * 1024;

const MAX_MIN_HOLD: Duration = Duration::from_secs(366 * 24 * 60 * 60);
const MAX_VALUE_BYTES: usize = 1024;
const MAX_NOTE_BYTES: usize = 256;
const SHOWN_KEY_CHARS: usize = 64;

#[inline]
pub(crate) fn check_key(key: &str) -> Result<(), Error> {
    if (1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Ok(());
    }
    let length = key.len();
    let message = format!("a key is 1 to {MAX_KEY_BYTES} bytes, and this one has {length}");
    Err(invalid_key(key, message))
}

#[inline]
pub(crate) fn check_keys(keys: &[impl AsRef<str>]) -> Result<(), Error> {
    if keys.len() > MAX_KEYS {
        let first = keys.first().map_or("", AsRef::as_ref);
        let message = format!("a multi-lock takes at most {MAX_KEYS} keys");
        return Err(invalid_key(first, message));
    }
    keys.iter().try_for_each(|key| check_key(key.as_ref()))
}

#[inline]
pub(crate) fn check_lease(key: Option<&str>, lease: Duration) -> Result<(), Error> {
    if (MIN_LEASE..=MAX_LEASE).contains(&lease) {
        return Ok(());
    }
    let message = format!("a lease is 100ms to 24h, not {}", format_duration(lease));
    Err(Error::config(key, message))
}

pub(crate) fn check_min_hold(key: &str, min_hold: Duration) -> Result<(), Error> {
    if min_hold <= MAX_MIN_HOLD {
        return Ok(());
    }
    Err(Error::config(Some(key), "min_hold is at most 366 days"))
}

pub(crate) fn check_lock_delay(key: &str, delay: Duration) -> Result<(), Error> {
    if delay <= MAX_LEASE {
        return Ok(());
    }
    Err(Error::config(Some(key), "lock_delay is at most 24h"))
}

#[cfg(feature = "once")]
pub(crate) fn check_keep(key: &str, keep: Option<Duration>) -> Result<(), Error> {
    let message = match keep {
        Some(keep) if (Duration::from_millis(1)..=MAX_MIN_HOLD).contains(&keep) => return Ok(()),
        Some(keep) => format!(
            "a result is kept for 1ms to 366 days, not {}",
            format_duration(keep)
        ),
        None => "say for how long its result is kept, with `keep`".into(),
    };
    Err(Error::config(Some(key), message))
}

pub(crate) fn check_note(key: &str, note: &str) -> Result<(), Error> {
    if note.len() <= MAX_NOTE_BYTES {
        return Ok(());
    }
    let message = format!(
        "a note is at most {MAX_NOTE_BYTES} bytes, not {}",
        note.len()
    );
    Err(Error::config(Some(key), message))
}

pub(crate) fn check_value(key: &str, value: &str) -> Result<(), Error> {
    if value.len() <= MAX_VALUE_BYTES {
        return Ok(());
    }
    let length = value.len();
    let message = format!("a leader's value is at most {MAX_VALUE_BYTES} bytes, not {length}");
    Err(Error::config(Some(key), message))
}

fn invalid_key(key: &str, message: String) -> Error {
    let key = key.chars().take(SHOWN_KEY_CHARS).collect();
    Error::InvalidKey { key, message }
}
