//! One waker for the driver, whichever task polls it.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crate::clock::Moment;
use crate::locked;

/// How often the driver is polled in a row before other tasks get their turn.
const MOST_POLLS: usize = 4;

/// The parts of the driver wake each other, as a request does its connection. Tokio would answer a task
/// that wakes itself by rousing another thread, so those wake-ups are dealt with here.
#[derive(Default)]
pub(super) struct Wakeup(Mutex<Poller>);

#[derive(Default)]
enum Poller {
    /// It will poll without being woken.
    #[default]
    Coming,
    Waiting(Waker),
    Woken {
        at: Moment,
    },
    Polling {
        is_woken: bool,
    },
}

impl Wakeup {
    /// Polls `driver` until it has nothing to do. Calls must not overlap.
    pub fn poll(
        self: &Arc<Self>,
        mut driver: Pin<&mut (impl Future<Output = ()> + ?Sized)>,
        poller: &mut Context<'_>,
    ) -> Poll<()> {
        let waker = Waker::from(self.clone());
        for _ in 0..MOST_POLLS {
            *locked(&self.0) = Poller::Polling { is_woken: false };
            let poll = driver.as_mut().poll(&mut Context::from_waker(&waker));
            if poll.is_ready() {
                return poll;
            }
            let mut state = locked(&self.0);
            if matches!(*state, Poller::Polling { is_woken: false }) {
                *state = Poller::Waiting(poller.waker().clone());
                return Poll::Pending;
            }
        }
        *locked(&self.0) = Poller::Coming;
        poller.waker().wake_by_ref();
        Poll::Pending
    }

    pub fn wake_poller(&self) {
        let mut state = locked(&self.0);
        match std::mem::take(&mut *state) {
            Poller::Polling { .. } => *state = Poller::Polling { is_woken: true },
            Poller::Waiting(poller) => {
                *state = Poller::Woken { at: Moment::now() };
                drop(state);
                poller.wake();
            }
            unchanged => *state = unchanged,
        }
    }

    /// Says, once, that the poller was woken over `patience` ago and has not come. Another must then poll.
    pub fn give_up_on_poller(&self, now: Moment, patience: Duration) -> bool {
        let mut state = locked(&self.0);
        let is_late = matches!(*state, Poller::Woken { at } if at + patience < now);
        if is_late {
            *state = Poller::Coming;
        }
        is_late
    }
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.wake_poller();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.wake_poller();
    }
}
