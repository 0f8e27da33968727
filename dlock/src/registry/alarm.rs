//! The driver's timer, which is kept by the runtime that polls the driver.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

use crate::clock::Moment;
use crate::host::Host;

pub(super) struct Alarm {
    at: Moment,
    timer: Pin<Box<Sleep>>,
    host: Option<Arc<Host>>,
}

impl Alarm {
    pub fn new() -> Self {
        Self {
            at: Moment::NEVER,
            timer: Box::pin(sleep(Duration::ZERO)),
            host: None,
        }
    }

    /// Has it ring at `at` or sooner. To ring too soon costs less than to move it on every turn.
    pub fn ring_by(&mut self, at: Moment, now: Moment) {
        if Host::follow(&mut self.host) || at < self.at {
            let _on_host = self.host.as_ref().map(|host| host.runtime.enter());
            self.at = at;
            self.timer.set(sleep(at - now));
        }
    }

    /// It also rings when the driver has moved, so that it is set again there.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if !Host::follow(&mut self.host) {
            if self.at == Moment::NEVER {
                return Poll::Pending;
            }
            ready!(self.timer.as_mut().poll(context));
        }
        self.at = Moment::NEVER;
        Poll::Ready(())
    }
}
