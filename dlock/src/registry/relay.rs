//! Passes the answers of a batch to its callers.
//!
//! Waking a task can switch threads for each task, which costs more than all the rest of a lock. So the first
//! caller to run wakes the others, from inside their runtime. The driver never waits for that help, so a
//! runtime that is blocked or gone delays nobody else. Without it, 256 tasks on two threads make about a
//! quarter fewer calls, whether or not the driver is lent.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::runtime::Handle;

use super::answer::{Answer, Caller};
use crate::locked;

#[derive(Default)]
pub(super) struct Relay {
    unsent: Mutex<VecDeque<(Caller, Answer)>>,
    /// Only a hint, which spares callers the lock.
    wants_help: AtomicBool,
}

impl Relay {
    /// Returns once each answer has been sent, or taken by a caller that is sending it.
    pub fn send(&self, answers: impl ExactSizeIterator<Item = (Caller, Answer)>) {
        if answers.len() <= 1 {
            return answers.for_each(deliver);
        }
        locked(&self.unsent).extend(answers);
        self.wants_help.store(true, Relaxed);
        std::iter::from_fn(|| locked(&self.unsent).pop_front()).for_each(deliver);
        self.wants_help.store(false, Relaxed);
    }

    /// Sends what is left, for a caller that has just had its own answer.
    pub fn help(&self) {
        if !self.wants_help.load(Relaxed) {
            return;
        }
        self.wants_help.store(false, Relaxed);
        let unsent = std::mem::take(&mut *locked(&self.unsent));
        if unsent.is_empty() {
            return;
        }
        unsent.into_iter().for_each(deliver);
        // Tokio keeps the last task that was woken for this thread alone, where it would wait for our
        // body. An empty task takes that place.
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async {});
        }
    }
}

fn deliver((caller, answer): (Caller, Answer)) {
    let _ = caller.send(answer);
}
