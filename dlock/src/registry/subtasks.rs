//! The futures that the driver runs inside its own, and the signals that wake it.
//!
//! A request wakes its connection, and a reply its request. The driver polls them in that order, so neither
//! wake-up has to go round through the runtime, as it would with `FuturesUnordered`.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::task::{Context, Wake, Waker};

use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;

/// One reason to poll the driver.
#[derive(Default)]
pub(super) struct Signal {
    is_raised: AtomicBool,
    /// Empty from a wake-up until the driver next waits, so signals cost little while it runs.
    driver: Arc<AtomicWaker>,
}

impl Signal {
    /// Another signal for the same driver.
    pub fn sibling(&self) -> Arc<Self> {
        Arc::new(Self {
            is_raised: AtomicBool::new(false),
            driver: self.driver.clone(),
        })
    }

    /// Has this signal and its siblings wake `driver`, which must then look at them once more.
    pub fn register(&self, driver: &Waker) {
        self.driver.register(driver);
    }

    pub fn raise(&self) {
        self.is_raised.store(true, Release);
        self.driver.wake();
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.is_raised.load(Acquire)
    }

    /// Lowers it, and says whether it was raised.
    #[inline]
    pub fn take(&self) -> bool {
        self.is_raised() && self.is_raised.swap(false, AcqRel)
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.raise();
    }
}

pub(super) struct Subtasks<'a> {
    parent: &'a Signal,
    running: Vec<(BoxFuture<'a, ()>, Slot)>,
    /// Those of the subtasks that have ended. A late wake-up only costs the next one a poll.
    free: Vec<Slot>,
}

struct Slot {
    signal: Arc<Signal>,
    waker: Waker,
}

impl<'a> Subtasks<'a> {
    pub fn new(parent: &'a Signal) -> Self {
        let (running, free) = (Vec::new(), Vec::new());
        Self {
            parent,
            running,
            free,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Polls a new subtask, and says whether it is still running.
    pub fn start(&mut self, mut future: BoxFuture<'a, ()>) -> bool {
        let slot = self.free.pop().unwrap_or_else(|| {
            let signal = self.parent.sibling();
            let waker = signal.clone().into();
            Slot { signal, waker }
        });
        let is_running = slot.poll(&mut future);
        match is_running {
            true => self.running.push((future, slot)),
            false => self.free.push(slot),
        }
        is_running
    }

    /// Polls those that have been woken, oldest first, and says whether there were any.
    pub fn poll_woken(&mut self) -> bool {
        let (mut index, mut has_polled) = (0, false);
        while let Some((future, slot)) = self.running.get_mut(index) {
            let is_woken = slot.signal.take();
            has_polled |= is_woken;
            match is_woken && !slot.poll(future) {
                true => self.free.push(self.running.remove(index).1),
                false => index += 1,
            }
        }
        has_polled
    }

    pub fn any_woken(&self) -> bool {
        self.running.iter().any(|(_, slot)| slot.signal.is_raised())
    }

    pub fn wake_all(&self) {
        for (_, slot) in &self.running {
            slot.signal.raise();
        }
    }
}

impl Slot {
    /// Says whether `future` is still running.
    fn poll(&self, future: &mut BoxFuture<'_, ()>) -> bool {
        let mut context = Context::from_waker(&self.waker);
        future.as_mut().poll(&mut context).is_pending()
    }
}
