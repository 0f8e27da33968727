//! The driver's timer, which is kept by the runtime that polls the driver.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

use super::subtasks::Signal;
use crate::clock::Moment;
use crate::host::Host;

pub(super) struct Alarm {
    at: Moment,
    timer: Pin<Box<Sleep>>,
    host: Option<Arc<Host>>,
    /// Raised when the timer needs polling.
    pub signal: Arc<Signal>,
}

impl Alarm {
    pub fn new(signal: Arc<Signal>) -> Self {
        Self {
            at: Moment::NEVER,
            timer: Box::pin(sleep(Duration::ZERO)),
            host: None,
            signal,
        }
    }

    /// Has it ring at `at` or sooner. To ring too soon costs less than to move it on every turn.
    pub fn ring_by(&mut self, at: Moment, now: Moment) {
        if Host::follow(&mut self.host) || at < self.at {
            let _on_host = self.host.as_ref().map(|host| host.runtime.enter());
            self.at = self.at.min(at);
            self.timer.set(sleep(self.at - now));
            self.signal.raise();
        }
    }

    pub fn rings_at(&self) -> Moment {
        self.at
    }

    /// It also rings when the driver has moved, so that it is set again there.
    pub fn has_rung(&mut self) -> bool {
        let has_rung = Host::follow(&mut self.host) || (self.signal.take() && self.has_ended());
        if has_rung {
            self.at = Moment::NEVER;
        }
        has_rung
    }

    fn has_ended(&mut self) -> bool {
        // A timer that is not in use may be left from a runtime that is gone, and would panic.
        if self.at == Moment::NEVER {
            return false;
        }
        let waker = Waker::from(self.signal.clone());
        let timer = self.timer.as_mut().poll(&mut Context::from_waker(&waker));
        timer.is_ready()
    }
}
