//! The I/O of a backend's connections, which the driver does along with their requests.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc::UnboundedReceiver;

use super::subtasks::{Signal, Subtasks};

pub(super) struct Connections<'a> {
    open: Subtasks<'a>,
    opened: &'a mut UnboundedReceiver<BoxFuture<'static, ()>>,
    /// Raised when `opened` needs polling.
    signal: Arc<Signal>,
}

impl<'a> Connections<'a> {
    pub fn new(
        parent: &'a Signal,
        opened: &'a mut UnboundedReceiver<BoxFuture<'static, ()>>,
    ) -> Self {
        let (open, signal) = (Subtasks::new(parent), parent.sibling());
        signal.raise();
        Self {
            open,
            opened,
            signal,
        }
    }

    /// Says whether any had been woken.
    pub fn poll_woken(&mut self) -> bool {
        if self.signal.take() {
            let waker = Waker::from(self.signal.clone());
            let context = &mut Context::from_waker(&waker);
            while let Poll::Ready(Some(new)) = self.opened.poll_recv(context) {
                self.open
                    .start(AssertUnwindSafe(new).catch_unwind().map(drop).boxed());
            }
        }
        self.open.poll_woken()
    }

    pub fn any_woken(&self) -> bool {
        self.signal.is_raised() || self.open.any_woken()
    }
}
