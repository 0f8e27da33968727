//! Tells a forked child from its parent.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Only the calling thread survives a fork, so what was started in another generation does not run here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generation(u32);

impl Generation {
    #[inline]
    pub fn current() -> Self {
        Self(FORKS.load(Relaxed))
    }
}

/// Starts a new generation at each later fork. It is called once.
#[allow(unsafe_code)]
pub(crate) fn watch() {
    #[cfg(unix)]
    {
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        // SAFETY: `count` lives as long as the process, does not unwind, and is async-signal-safe.
        unsafe { libc::pthread_atfork(None, None, Some(count)) };
    }
}
