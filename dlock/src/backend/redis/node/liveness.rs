//! Whether a session is still fit for use. Each of its connections can end it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::backend::Context;

pub(super) struct Liveness {
    is_alive: AtomicBool,
    context: Context,
}

impl Liveness {
    /// That of a session whose handshake is not done.
    pub fn new(context: Context) -> Self {
        let is_alive = AtomicBool::new(false);
        Self { is_alive, context }
    }

    pub fn begin(&self) {
        self.is_alive.store(true, Relaxed);
    }

    pub fn is_alive(&self) -> bool {
        self.is_alive.load(Relaxed)
    }

    /// Holders then confirm their holds, and waiters their places, on a new session.
    pub fn end(&self) {
        if self.is_alive.swap(false, Relaxed) {
            self.context.reconnected();
        }
    }
}
