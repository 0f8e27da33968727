//! Metrics, through the `metrics` crate.

use std::cell::Cell;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use metrics::{Key, Level, Metadata, counter, gauge, histogram, with_recorder};

use crate::Error;
use crate::backend::{StoreError, StoreErrorKind};
use crate::clock::Moment;

static METADATA: Metadata<'_> = Metadata::new("dlock", Level::INFO, Some(module_path!()));

/// Measures one call.
pub struct Meter {
    series: Series,
    stage: Stage,
    /// When the stage began.
    since: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Idle,
    Waiting,
    Holding,
}

/// The series of one label.
#[derive(Clone, Copy, Debug)]
pub struct Series(&'static Names);

/// The names that every call reports to. Making one allocates and hashes, so a label's are kept.
#[derive(Debug)]
struct Names {
    label: &'static str,
    wait: Key,
    waiters: Key,
    hold: Key,
    held: Key,
}

impl Series {
    fn of(label: &'static str) -> Self {
        static ALL: LazyLock<Mutex<HashMap<&str, Series>>> = LazyLock::new(Mutex::default);
        thread_local! {
            static LAST: Cell<Option<Series>> = const { Cell::new(None) };
        }
        if let Some(last) = LAST.get().filter(|last| last.0.label == label) {
            return last;
        }
        let key = |name| Key::from_parts(name, &[("key", label)]);
        let mut all = crate::locked(&ALL);
        let series = *all.entry(label).or_insert_with(|| {
            Self(Box::leak(Box::new(Names {
                label,
                wait: key("dlock_wait_seconds"),
                waiters: key("dlock_waiters"),
                hold: key("dlock_hold_seconds"),
                held: key("dlock_held"),
            })))
        });
        LAST.set(Some(series));
        series
    }

    pub fn lost(self) {
        self.count("dlock_lost_total");
    }

    pub fn delayed(self) {
        self.count("dlock_delays_total");
    }

    fn count(self, name: &'static str) {
        counter!(name, "key" => self.0.label).increment(1);
    }
}

impl Meter {
    pub fn new(label: &'static str, now: Moment) -> Self {
        Self {
            series: Series::of(label),
            stage: Stage::Idle,
            since: now,
        }
    }

    pub fn series(&self) -> Series {
        self.series
    }

    pub fn waiting(&mut self) {
        self.enter(Stage::Waiting);
    }

    pub fn granted(&mut self, now: Moment) {
        self.enter(Stage::Holding);
        record(&self.series.0.wait, now - self.since);
        self.since = now;
    }

    pub fn not_granted(&mut self, error: Option<&Error>) {
        self.enter(Stage::Idle);
        let kind = match error {
            None => return,
            Some(Error::Busy { .. }) => return self.series.count("dlock_busy_total"),
            Some(Error::Unavailable { .. }) => "unavailable",
            Some(Error::Config { .. }) => "config",
            Some(Error::Unsupported { .. }) => "unsupported",
            Some(Error::Closed { .. }) => "closed",
            Some(_) => "other",
        };
        counter!("dlock_failures_total", "key" => self.series.0.label, "kind" => kind).increment(1);
    }

    pub fn ended(&mut self, now: Moment) {
        match self.enter(Stage::Idle) {
            Stage::Idle => {}
            Stage::Waiting => self.series.count("dlock_cancelled_waits_total"),
            Stage::Holding => record(&self.series.0.hold, now - self.since),
        }
    }

    /// Moves the call from one gauge to another, and returns the stage that it left.
    fn enter(&mut self, stage: Stage) -> Stage {
        let left = std::mem::replace(&mut self.stage, stage);
        for (stage, change) in [(left, -1.0), (stage, 1.0)] {
            let gauge = match stage {
                Stage::Idle => continue,
                Stage::Waiting => &self.series.0.waiters,
                Stage::Holding => &self.series.0.held,
            };
            with_recorder(|recorder| recorder.register_gauge(gauge, &METADATA).increment(change));
        }
        left
    }
}

pub fn store_failed(error: &StoreError) {
    let kind = match error.kind() {
        StoreErrorKind::Unavailable => "unavailable",
        StoreErrorKind::Config => "config",
        StoreErrorKind::Unsupported => "unsupported",
    };
    counter!("dlock_store_failures_total", "kind" => kind).increment(1);
}

pub fn doubt_changed(before: usize, after: usize) {
    gauge!("dlock_in_doubt").increment(after as f64 - before as f64);
}

pub fn round_trip(span: Duration) {
    histogram!("dlock_store_round_trip_seconds").record(span);
}

fn record(histogram: &Key, span: Duration) {
    with_recorder(|recorder| {
        recorder
            .register_histogram(histogram, &METADATA)
            .record(span)
    });
}
