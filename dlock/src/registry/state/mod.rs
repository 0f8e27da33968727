//! The registry's logic, as a state machine with no I/O, no clock and no threads.
//!
//! Callers join and leave ([`waiting`], [`holding`]), the driver takes batches ([`sending`]) and brings
//! back replies ([`replies`]), and time passes ([`timers`]). After any change to a line,
//! [`State::advance`] works out what that line should do next.

mod arena;
mod holding;
mod news;
mod records;
mod replies;
mod sending;
mod timers;
mod waiting;

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashTable;
use smallvec::SmallVec;

use self::arena::{Arena, Id, List};
pub(super) use self::records::{Answer, Caller};
use self::records::{Entry, Line, Waiter};
pub(super) use self::sending::Receipt;
use self::timers::Timers;
pub(super) use self::waiting::Obstacle;
use super::relay::Relay;
use super::status::Status;
use crate::Error;
use crate::backend::{Key, Owner, Profile, StoreError, Terms};
use crate::clock::Moment;
use crate::observe::Notice;

/// How long a call that will not wait for the key still waits out failures, such as a stale connection.
const PATIENCE: Duration = Duration::from_secs(1);
/// Tables larger than this are given back once they are empty.
const KEPT_CAPACITY: usize = 4096;
const INTERNED_TERMS: usize = 8;

pub(super) struct State {
    pub profile: Profile,
    pub effects: Effects,
    tables: Tables,
    hasher: foldhash::fast::RandomState,
    /// The terms used lately, so that a million holds share one copy.
    recent_terms: VecDeque<Arc<Terms>>,
    client: u64,
    next_serial: u64,
    batches_in_flight: usize,
    lines_in_flight: usize,
    last_sent: Moment,
    /// How long the last batch took.
    round_trip: Duration,
    /// How many entries have a release to send or to confirm.
    releasing: usize,
    outage: Option<Outage>,
    closed: bool,
}

#[derive(Default)]
struct Tables {
    lines: Arena<Line>,
    all_lines: List<Line>,
    by_key: HashTable<Id<Line>>,
    waiters: Arena<Waiter>,
    entries: Arena<Entry>,
    by_serial: HashTable<Id<Entry>>,
    timers: Timers,
    /// Lines with a renewal to send. They go first, so that a burst of new work loses no hold.
    urgent: VecDeque<Id<Line>>,
    /// Lines with anything to send. In both queues, an id whose line is not `Wire::Queued` is stale.
    queued: VecDeque<Id<Line>>,
}

/// Whole batches are failing.
struct Outage {
    error: StoreError,
    failures: u8,
    retry_at: Moment,
}

/// What must happen once the registry's lock is free, because it runs other people's code.
#[derive(Default)]
pub(super) struct Effects {
    answers: SmallVec<[(Caller, Answer); 1]>,
    notices: Vec<(Arc<Status>, Notice)>,
}

impl Effects {
    fn answer(&mut self, caller: Caller, outcome: Result<(), Error>) {
        self.answers.push((caller, outcome.map_err(Box::new)));
    }

    pub fn is_empty(&self) -> bool {
        self.answers.is_empty() && self.notices.is_empty()
    }

    pub fn run(self, relay: &Relay) {
        // Callers come first: a slow log must not delay the news of a loss.
        relay.send(self.answers.into_iter());
        for (status, notice) in &self.notices {
            if matches!(notice, Notice::Lost(_)) {
                status.notify();
            }
        }
        for (status, notice) in self.notices {
            status.probe.notice(&status.key, notice);
        }
    }
}

impl State {
    pub fn new(client: u64, first_serial: u64) -> Self {
        Self {
            // Replaced once the backend, which needs the registry first, is built.
            profile: Profile::new(1, 1),
            effects: Effects::default(),
            tables: Tables::default(),
            hasher: foldhash::fast::RandomState::default(),
            recent_terms: VecDeque::new(),
            client,
            next_serial: first_serial,
            batches_in_flight: 0,
            lines_in_flight: 0,
            last_sent: Moment::ZERO,
            round_trip: Duration::MAX,
            releasing: 0,
            outage: None,
            closed: false,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn is_empty(&self) -> bool {
        self.tables.lines.len() == 0
    }

    pub fn waiting(&self) -> usize {
        self.tables.waiters.len()
    }

    pub fn releasing(&self) -> usize {
        self.releasing
    }

    /// Brings a line up to date after a change, and removes it if nothing is left.
    fn advance(&mut self, line: Id<Line>, now: Moment) {
        self.fill_vacancy(line, now);
        self.serve_waiters(line, now);
        self.queue_to_send(line);
        if self.tables.lines[line].is_unused() {
            self.remove_line(line);
        }
    }

    fn find_line(&self, key: &str) -> Option<Id<Line>> {
        let Tables { lines, by_key, .. } = &self.tables;
        let found = by_key.find(self.hasher.hash_one(key), |&line| *lines[line].key == *key);
        found.copied()
    }

    fn find_entry(&self, owner: Owner) -> Option<Id<Entry>> {
        let entries = &self.tables.entries;
        let named = |&entry: &_| Owner::new(self.client, entries[entry].serial) == owner;
        let hash = self.hasher.hash_one(owner.serial());
        self.tables.by_serial.find(hash, named).copied()
    }

    fn line_for(&mut self, key: &Key) -> Id<Line> {
        let Tables {
            lines,
            all_lines,
            by_key,
            ..
        } = &mut self.tables;
        let slot = by_key.entry(
            self.hasher.hash_one(&**key),
            |&line| lines[line].key == *key,
            |&line| self.hasher.hash_one(&*lines[line].key),
        );
        *slot
            .or_insert_with(|| lines.push(all_lines, Line::new(key.clone())))
            .get()
    }

    fn remove_line(&mut self, line: Id<Line>) {
        let tables = &mut self.tables;
        let record = tables.lines.remove(&mut tables.all_lines, line);
        let hash = self.hasher.hash_one(&*record.key);
        if let Ok(slot) = tables.by_key.find_entry(hash, |&other| other == line) {
            slot.remove();
        }
        let largest = tables.waiters.capacity().max(tables.entries.capacity());
        if tables.lines.len() == 0 && largest > KEPT_CAPACITY {
            self.tables = Tables::default();
        }
    }

    fn line_ids(&self) -> Vec<Id<Line>> {
        self.tables.lines.ids(&self.tables.all_lines).collect()
    }

    fn entry_ids(&self, line: Id<Line>) -> SmallVec<[Id<Entry>; 4]> {
        let Tables { lines, entries, .. } = &self.tables;
        lines[line].entries(entries).collect()
    }

    fn intern(&mut self, terms: &Terms) -> Arc<Terms> {
        if let Some(known) = self.recent_terms.iter().find(|known| ***known == *terms) {
            return known.clone();
        }
        let terms = Arc::new(terms.clone());
        self.recent_terms.truncate(INTERNED_TERMS - 1);
        self.recent_terms.push_front(terms.clone());
        terms
    }
}
