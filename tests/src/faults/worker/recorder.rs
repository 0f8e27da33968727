//! A worker's end of the history.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Mutex;

use dlock::{Guard, Mode};

use crate::faults::history::{Clock, Event, Fact, Key, Nanos, RECORD};

/// The most that a pipe takes whole or not at all, so that a kill leaves no part of a record.
const ATOMIC_WRITE: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };

#[derive(Debug)]
pub struct Recorder {
    clock: Clock,
    worker: u8,
    pipe: File,
    /// The clock is read under this lock, which keeps the events in order.
    unsent: Mutex<Vec<[u8; RECORD]>>,
}

impl Recorder {
    pub fn new(clock: Clock, worker: u8) -> Self {
        let pipe = io::stdout().as_fd().try_clone_to_owned();
        Self {
            clock,
            worker,
            pipe: pipe.expect("standard output").into(),
            unsent: Mutex::default(),
        }
    }

    pub fn record(&self, fact: Fact) {
        let mut unsent = self.unsent.lock().unwrap();
        let (at, worker) = (self.clock.now(), self.worker);
        unsent.push(Event { at, worker, fact }.encode());
    }

    pub fn flush(&self) {
        self.record(Fact::Tick);
        let mut unsent = self.unsent.lock().unwrap();
        for piece in unsent.as_flattened().chunks(ATOMIC_WRITE) {
            (&self.pipe).write_all(piece).expect("write the history");
        }
        unsent.clear();
    }

    /// Starts to follow a guard that has just been granted.
    pub fn witness(&self, guard: &Guard, keys: &[Key], mode: Mode) -> Witness<'_> {
        let fence = |key: Key| match keys.len() {
            1 => guard.fence(),
            _ => guard.fence_of(key.to_string()).expect("a held key"),
        };
        Witness {
            recorder: self,
            fences: keys.iter().map(|&key| (key, fence(key))).collect(),
            mode,
            since: self.clock.now(),
            first: true,
            lapsed: false,
        }
    }
}

/// Records for how long one guard is known to have been valid.
#[derive(Debug)]
pub struct Witness<'a> {
    recorder: &'a Recorder,
    fences: Vec<(Key, u64)>,
    mode: Mode,
    since: Nanos,
    first: bool,
    lapsed: bool,
}

impl Witness<'_> {
    /// Asks the guard whether it is held, and records the answer.
    pub fn look(&mut self, guard: &Guard) -> bool {
        let mut unsent = self.recorder.unsent.lock().unwrap();
        // The clock comes first: a pause between the two then only shortens the span.
        let (at, worker) = (self.recorder.clock.now(), self.recorder.worker);
        let held = guard.is_held();
        let mut record = |fact| unsent.push(Event { at, worker, fact }.encode());
        if held == self.lapsed {
            let (key, denied) = (self.fences[0].0, held);
            record(Fact::Lapsed { key, denied });
            self.lapsed = true;
        } else if held {
            for &(key, fence) in &self.fences {
                record(Fact::Held {
                    key,
                    mode: self.mode,
                    fence,
                    since: self.since,
                    first: self.first,
                });
            }
            (self.since, self.first) = (at, false);
        }
        held
    }

    /// Notes that the call that ran or released the hold returned `Ok`.
    pub fn succeeded(self) {
        if self.lapsed {
            let (key, denied) = (self.fences[0].0, true);
            self.recorder.record(Fact::Lapsed { key, denied });
        }
    }
}
