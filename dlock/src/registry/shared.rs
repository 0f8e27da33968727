//! The state behind its lock, shared by callers, the driver and the backend.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use tokio::sync::SetOnce;

use super::relay::Relay;
use super::state::{Effects, RegistryState};
use super::subtasks::Signal;
use crate::backend::{Event, Listener};
use crate::clock::{Clock, Moment};
use crate::{fork, locked};

pub(super) struct Shared {
    inner: Mutex<Inner>,
    pub clock: Clock,
    pub relay: Relay,
    /// Has the driver look at the state.
    pub work: Signal,
    /// Set once the driver has stopped.
    pub stopped: SetOnce<()>,
    /// The nanoseconds that the last batch took, until a caller has reported them.
    pub round_trip: AtomicU64,
    generation: fork::Generation,
}

struct Inner {
    state: RegistryState,
    /// When the driver next looks at the state by itself. Zero while it is about to.
    driver_due: Moment,
}

impl Shared {
    pub fn new(state: RegistryState, clock: Clock) -> Self {
        let driver_due = Moment::ZERO;
        Self {
            inner: Mutex::new(Inner { state, driver_due }),
            clock,
            relay: Relay::default(),
            work: Signal::default(),
            stopped: SetOnce::new(),
            round_trip: AtomicU64::new(0),
            generation: fork::Generation::current(),
        }
    }

    #[inline]
    pub fn now(&self) -> Moment {
        self.clock.now()
    }

    /// Whether this is a forked child's copy. It has no driver, and its lock may never open.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.generation != fork::Generation::current()
    }

    /// Changes the state, and wakes the driver if that gave it work sooner than it expects.
    pub fn update<T>(&self, change: impl FnOnce(&mut RegistryState) -> T) -> T {
        self.drive(|state, _| change(state))
    }

    /// As [`update`](Self::update), for the driver, which also says when it will be back.
    pub fn drive<T>(&self, change: impl FnOnce(&mut RegistryState, &mut Moment) -> T) -> T {
        let mut inner = locked(&self.inner);
        let Inner { state, driver_due } = &mut *inner;
        let result = change(state, driver_due);
        let wake_driver = *driver_due != Moment::ZERO && state.next_work() < *driver_due;
        if wake_driver {
            *driver_due = Moment::ZERO;
        }
        let effects = (!state.effects.is_empty()).then(|| std::mem::take(&mut state.effects));
        drop(inner);

        if wake_driver {
            self.work.raise();
        }
        if let Some(effects) = effects {
            self.apply(effects);
        }
        result
    }

    pub fn close(&self) {
        if !self.is_inherited() {
            self.update(|state| state.close(self.now()));
            self.work.raise();
        }
    }

    fn apply(&self, effects: Effects) {
        // Reports come first, while their callers' spans are still open. They never block.
        for (status, notice) in effects.notices {
            status.reporter.report(&status.key, notice);
        }
        for notice in effects.store_notices {
            notice.report();
        }
        self.relay.send(effects.answers.into_iter());
        for status in effects.changed {
            status.notify();
        }
    }
}

impl Listener for Shared {
    fn hear(&self, event: Event<'_>) {
        self.update(|state| state.on_event(event, self.now()));
    }
}
