//! The registry's logic, as a state machine with no I/O, no clock and no threads.
//!
//! Callers wait for keys ([`waiting`]), hold them ([`holding`]) and leave ([`leaving`]). The driver takes
//! batches ([`sending`]), brings back replies ([`replies`]) and confirms holds ([`epochs`]), and time passes
//! ([`timers`]). After any change to a key's queue, [`RegistryState::advance`] works out what it does next.

mod arena;
mod company;
mod epochs;
mod events;
mod holding;
mod leaving;
mod payload;
mod records;
mod replies;
mod sending;
#[cfg(test)]
mod tests;
mod timers;
mod waiting;

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashTable;
use smallvec::SmallVec;

use self::arena::{Arena, Id, List, WeakId};
use self::company::Company;
pub(super) use self::epochs::EpochCheck;
use self::epochs::Epochs;
use self::payload::Payload;
pub(super) use self::records::Leaving;
pub(crate) use self::records::Limit;
use self::records::{Entry, KeyQueue, Waiter};
pub(super) use self::sending::Receipt;
use self::timers::Timers;
pub(crate) use self::waiting::Ask;
pub(super) use self::waiting::Obstacle;
use super::answer::{Answer, Caller};
use super::status::ClaimStatus;
use crate::backend::{Key, Owner, Profile, StoreError, Terms};
use crate::clock::Moment;
use crate::observe::{Notice, StoreNotice};

/// How long a call that will not wait for the key still waits out failures, such as a stale connection.
const PATIENCE: Duration = Duration::from_secs(1);
/// Tables larger than this are given back once they are empty.
const KEPT_CAPACITY: usize = 4096;
const INTERNED_TERMS: usize = 8;

/// Until when a request sent at `sent` is trusted. The margin covers clock drift and a late timer.
fn trusted_until(sent: Moment, valid_for: Duration) -> Moment {
    sent + valid_for.saturating_sub(valid_for / 50 + Duration::from_millis(10))
}

pub(super) struct RegistryState {
    pub profile: Profile,
    pub effects: Effects,
    tables: Tables,
    epochs: Epochs,
    /// Callers that only want to be woken, by time and then by serial number.
    sleepers: BTreeMap<(Moment, u64), Caller>,
    hasher: foldhash::fast::RandomState,
    /// The terms used lately, so that a million holds share one copy.
    recent_terms: VecDeque<Arc<Terms>>,
    client: u64,
    next_serial: u64,
    /// Times are rounded from here, so that a simulation does not depend on when it is run.
    started: Moment,
    batches_in_flight: usize,
    queues_in_flight: usize,
    last_sent: Moment,
    last_settled: Moment,
    /// Whatever is ready to be sent may wait for company until then.
    send_at: Moment,
    company: Company,
    payload: Payload,
    /// How long the last batch that succeeded took.
    round_trip: Option<Duration>,
    /// How many callers hold a key or wait for their result to be kept, leaders apart.
    working: usize,
    /// How many entries have a release to send or to confirm.
    releasing: usize,
    outage: Option<Outage>,
    draining: bool,
    closed: bool,
}

#[derive(Default)]
struct Tables {
    queues: Arena<KeyQueue>,
    all_queues: List<KeyQueue>,
    by_key: HashTable<Id<KeyQueue>>,
    waiters: Arena<Waiter>,
    entries: Arena<Entry>,
    by_serial: HashTable<Id<Entry>>,
    timers: Timers,
    /// Queues with a renewal to send. They go first, so that a burst of new work loses no hold.
    urgent: VecDeque<WeakId<KeyQueue>>,
    /// Queues with anything to send. In each list, one that is not `Sending::Queued` is skipped.
    ready: VecDeque<WeakId<KeyQueue>>,
    /// Queues that may read or store a kept value. They wait apart, since a burst of those can take long.
    results: VecDeque<WeakId<KeyQueue>>,
    is_turn_of_results: bool,
}

/// Whole batches are failing.
struct Outage {
    error: StoreError,
    failures: u8,
    retry_at: Moment,
    first_failed_at: Moment,
    failed_at: Moment,
    /// Whether a batch that was sent after the first failure, and so on a new connection, has failed too.
    is_lasting: bool,
}

/// What must happen once the registry's lock is free, because it wakes other tasks and threads.
#[derive(Default)]
pub(super) struct Effects {
    pub answers: SmallVec<[(Caller, Answer); 1]>,
    /// The holders to wake, because their hold was lost or confirmed.
    pub changed: Vec<Arc<ClaimStatus>>,
    pub notices: Vec<(Arc<ClaimStatus>, Notice)>,
    pub store_notices: Vec<StoreNotice>,
}

impl Effects {
    fn answer(&mut self, caller: Caller, answer: impl Into<Answer>) {
        self.answers.push((caller, answer.into()));
    }

    pub fn is_empty(&self) -> bool {
        self.answers.is_empty()
            && self.changed.is_empty()
            && self.notices.is_empty()
            && self.store_notices.is_empty()
    }
}

impl RegistryState {
    pub fn new(client: u64, first_serial: u64, started: Moment) -> Self {
        Self {
            // Replaced once the backend, which needs the registry first, is built.
            profile: Profile::new(1, 1),
            effects: Effects::default(),
            tables: Tables::default(),
            epochs: Epochs::default(),
            sleepers: BTreeMap::new(),
            hasher: foldhash::fast::RandomState::default(),
            recent_terms: VecDeque::new(),
            client,
            next_serial: first_serial,
            started,
            batches_in_flight: 0,
            queues_in_flight: 0,
            last_sent: Moment::ZERO,
            last_settled: Moment::ZERO,
            send_at: Moment::NEVER,
            company: Company::default(),
            payload: Payload::default(),
            round_trip: None,
            working: 0,
            releasing: 0,
            outage: None,
            draining: false,
            closed: false,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn is_empty(&self) -> bool {
        self.tables.queues.len() == 0
    }

    pub fn new_owner(&mut self) -> Owner {
        self.next_serial = self.next_serial.wrapping_add(1);
        Owner::new(self.client, self.next_serial)
    }

    pub fn releasing(&self) -> usize {
        self.releasing
    }

    /// Brings a queue up to date after a change, and removes it if nothing is left.
    fn advance(&mut self, queue: Id<KeyQueue>, now: Moment) {
        self.fill_vacancy(queue, now);
        self.serve_waiters(queue, now);
        self.queue_to_send(queue);
        if self.tables.queues[queue].is_unused() {
            self.remove_queue(queue);
        }
    }

    fn find_queue(&self, key: &str) -> Option<Id<KeyQueue>> {
        let Tables { queues, by_key, .. } = &self.tables;
        let found = by_key.find(self.hasher.hash_one(key), |&queue| {
            *queues[queue].key == *key
        });
        found.copied()
    }

    fn find_entry(&self, owner: Owner) -> Option<Id<Entry>> {
        let entries = &self.tables.entries;
        let named = |&entry: &_| Owner::new(self.client, entries[entry].serial) == owner;
        let hash = self.hasher.hash_one(owner.serial());
        self.tables.by_serial.find(hash, named).copied()
    }

    fn queue_for(&mut self, key: &Key) -> Id<KeyQueue> {
        let Tables {
            queues,
            all_queues,
            by_key,
            ..
        } = &mut self.tables;
        let slot = by_key.entry(
            self.hasher.hash_one(&**key),
            |&queue| queues[queue].key == *key,
            |&queue| self.hasher.hash_one(&*queues[queue].key),
        );
        *slot
            .or_insert_with(|| queues.push(all_queues, KeyQueue::new(key.clone())))
            .get()
    }

    fn remove_queue(&mut self, queue: Id<KeyQueue>) {
        let tables = &mut self.tables;
        let record = tables.queues.remove(&mut tables.all_queues, queue);
        let hash = self.hasher.hash_one(&*record.key);
        if let Ok(slot) = tables.by_key.find_entry(hash, |&other| other == queue) {
            slot.remove();
        }
        let largest = tables.waiters.capacity().max(tables.entries.capacity());
        if tables.queues.len() == 0 && largest > KEPT_CAPACITY {
            self.tables = Tables::default();
        }
    }

    fn queue_ids(&self) -> Vec<Id<KeyQueue>> {
        self.tables.queues.ids(&self.tables.all_queues).collect()
    }

    fn entry_ids(&self, queue: Id<KeyQueue>) -> SmallVec<[Id<Entry>; 4]> {
        let Tables {
            queues, entries, ..
        } = &self.tables;
        queues[queue].entries(entries).collect()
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
