//! A worker's end of the history.

use std::fs::File;
use std::future::poll_fn;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use dlock::{Guard, Mode};

use crate::faults::history::{Clock, Event, Fact, Key, Nanos, RECORD, Span};

/// The most that a pipe takes whole or not at all, so that a kill leaves no part of a record.
const ATOMIC_WRITE: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };

#[derive(Debug)]
pub struct Recorder {
    pub clock: Clock,
    worker: u8,
    pipe: File,
    /// The events are in order, since the worker has one thread.
    unsent: Mutex<Vec<[u8; RECORD]>>,
    /// When the poll began that [`Self::time_polls`] is in.
    poll_began: AtomicU64,
}

impl Recorder {
    pub fn new(clock: Clock, worker: u8) -> Self {
        let pipe = io::stdout().as_fd().try_clone_to_owned();
        Self {
            clock,
            worker,
            pipe: pipe.expect("standard output").into(),
            unsent: Mutex::default(),
            poll_began: AtomicU64::new(0),
        }
    }

    pub fn record(&self, fact: Fact) {
        self.record_at(self.clock.now(), fact);
    }

    fn record_at(&self, at: Nanos, fact: Fact) {
        let worker = self.worker;
        self.unsent
            .lock()
            .unwrap()
            .push(Event { at, worker, fact }.encode());
    }

    pub fn flush(&self) {
        self.record(Fact::Tick);
        let mut unsent = self.unsent.lock().unwrap();
        for piece in unsent.as_flattened().chunks(ATOMIC_WRITE) {
            (&self.pipe).write_all(piece).expect("write the history");
        }
        unsent.clear();
    }

    /// Runs a call whose body uses [`Witness::was_polled`].
    pub async fn time_polls<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        poll_fn(|context| {
            self.poll_began.store(self.clock.now(), Relaxed);
            call.as_mut().poll(context)
        })
        .await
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
    /// Asks the guard whether it is held and confirmed, records the answers, and says whether it is both.
    pub fn look(&mut self, guard: &Guard) -> bool {
        // The clock comes first: a pause between the two then only shortens the span.
        let at = self.recorder.clock.now();
        let is_confirmed = !guard.confirmed_for().is_zero();
        let is_held = is_confirmed || guard.is_held();
        if is_held == self.lapsed {
            let (key, denied) = (self.fences[0].0, is_held);
            self.recorder.record_at(at, Fact::Lapsed { key, denied });
            self.lapsed = true;
        } else if is_held {
            self.extend_to(at, !is_confirmed);
        }
        is_confirmed
    }

    /// Notes that a body which pauses in doubt has been polled again, before it does anything else.
    ///
    /// Its scope let it run after this poll began, so it counts as confirmed until then, whatever the guard
    /// would say. The present instant would not do: the process may have been frozen since the scope looked.
    pub fn was_polled(&mut self) {
        let began = self.recorder.poll_began.load(Relaxed);
        if began > self.since {
            self.extend_to(began, false);
        }
    }

    fn extend_to(&mut self, at: Nanos, in_doubt: bool) {
        for &(key, fence) in &self.fences {
            let span = Span {
                key,
                mode: self.mode,
                fence,
                since: self.since,
                first: self.first && !in_doubt,
                in_doubt,
            };
            self.recorder.record_at(at, Fact::Held(span));
        }
        self.since = at;
        self.first &= in_doubt;
    }

    /// Notes that the call that ran or released the hold returned `Ok`.
    pub fn succeeded(self) {
        if self.lapsed {
            let (key, denied) = (self.fences[0].0, true);
            self.recorder.record(Fact::Lapsed { key, denied });
        }
    }
}
