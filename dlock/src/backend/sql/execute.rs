//! Applies a batch: one transaction appends to the journal of each key, and reads them all back.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::append::Appends;
use super::dialect::Dialect;
use super::driver::Access;
use super::journal::Journal;
use super::table::{FLOOR, Row};
use super::{Store, news, pace};
use crate::backend::rules::text::Stamp;
use crate::backend::rules::{KeyState, Op, Outcome, duration};
use crate::backend::{Acquired, Batch, Key, Released, Renewed, Replies, StoreError, locked};

/// A second request follows a poll that finds its turn has come, a grant that a sweep overtook, a step
/// back of the clock, and a write that met another program's row.
const MAX_REQUESTS: usize = 4;

/// The rows in which this client has an entry, as last read. They only save work.
#[derive(Default)]
pub struct Sightings(Mutex<HashMap<Key, Sighting>>);

pub struct Sighting {
    stamp: Stamp,
    /// `None` if it could not be read.
    journal: Option<Journal>,
    useless_after: Instant,
}

impl Sightings {
    fn lock(&self) -> MutexGuard<'_, HashMap<Key, Sighting>> {
        locked(&self.0)
    }

    fn remember(&self, key: Key, sighting: Sighting) {
        let mut sightings = self.lock();
        // An entry that is left to expire is never asked about again.
        if sightings.len() == sightings.capacity() {
            let now = Instant::now();
            sightings.retain(|_, sighting| sighting.useless_after > now);
            let room = sightings.len();
            sightings.reserve(room);
        }
        sightings.insert(key, sighting);
    }
}

/// A batch's operations on one key.
struct Job {
    key: Key,
    ops: Vec<Op>,
    /// Where each operation came from, and where its reply goes.
    slots: Vec<Slot>,
    seen: Option<Sighting>,
    /// Whether the row is only read, to see if there is any point in writing.
    polling: bool,
}

#[derive(Clone, Copy)]
enum Slot {
    Release(usize),
    Renewal(usize),
    Acquire(usize),
    /// It has no reply.
    Rewind,
}

/// By the names of their rows, which is the order in which rows are locked.
type Jobs = BTreeMap<Vec<u8>, Job>;

struct Execution<'a> {
    store: &'a Store,
    batch: &'a Batch,
    replies: Replies,
    listening: bool,
    /// Statements that no reply depends on.
    chores: String,
}

pub async fn execute(store: &Store, batch: &Batch) -> Result<Replies, StoreError> {
    let unanswered = StoreError::unavailable("the lock table changed too fast to be read");
    let mut execution = Execution {
        store,
        batch,
        replies: Replies {
            releases: vec![Err(unanswered.clone()); batch.releases.len()],
            renewals: vec![Err(unanswered.clone()); batch.renewals.len()],
            acquires: vec![Err(unanswered); batch.acquires.len()],
        },
        listening: store.listening.load(Ordering::Relaxed),
        chores: String::new(),
    };
    let mut jobs = execution.plan();
    for request in 0..MAX_REQUESTS {
        if jobs.is_empty() {
            break;
        }
        match execution.request(&mut jobs, request == 0).await {
            Ok(()) => {}
            Err(error) if request == 0 => return Err(error),
            Err(error) => {
                for slot in jobs.values().flat_map(|job| &job.slots) {
                    if let Slot::Acquire(index) = *slot {
                        execution.replies.acquires[index] = Err(error.clone());
                    }
                }
                return Ok(execution.replies);
            }
        }
    }
    if !execution.chores.is_empty()
        && let Err(error) = store.driver.run(Access::Write, &execution.chores).await
    {
        tracing::debug!(%error, "could not wake waiters or compact a journal");
    }
    Ok(execution.replies)
}

impl Execution<'_> {
    fn plan(&self) -> Jobs {
        let (store, batch) = (self.store, self.batch);
        let mut jobs = Jobs::new();
        let mut add = |key: &Key, slot, op| {
            let name = store.driver.table.name_of(key);
            let job = jobs.entry(name).or_insert_with(|| Job {
                key: key.clone(),
                ops: Vec::new(),
                slots: Vec::new(),
                seen: store.sightings.lock().remove(key),
                polling: false,
            });
            job.ops.push(op);
            job.slots.push(slot);
        };
        for (index, release) in batch.releases.iter().enumerate() {
            add(&release.key, Slot::Release(index), Op::release(release));
        }
        for (index, renewal) in batch.renewals.iter().enumerate() {
            add(&renewal.key, Slot::Renewal(index), Op::renewal(renewal));
        }
        for (index, acquire) in batch.acquires.iter().enumerate() {
            let op = Op::acquire(acquire, store.context.process());
            add(&acquire.key, Slot::Acquire(index), op);
        }

        for job in jobs.values_mut() {
            job.polling = match job.seen.as_ref().map(|seen| &seen.journal) {
                // A client that listens asks again only when it has reason to write.
                Some(Some(journal)) => {
                    !self.listening && pace::can_sit_still(&journal.state, &job.ops)
                }
                Some(None) => job.ops.iter().all(|op| matches!(op, Op::Take { .. })),
                None => false,
            };
        }
        jobs
    }

    /// Makes one request, and leaves the jobs that need another.
    async fn request(&mut self, jobs: &mut Jobs, is_first: bool) -> Result<(), StoreError> {
        let (store, table) = (self.store, &self.store.driver.table);
        let stamp = Stamp::random(store.context.client());
        let last_floor = *locked(&store.floor);
        let mut appends = Appends::new(stamp, last_floor.unwrap_or(0));
        let mut compactions = String::new();
        for (name, job) in jobs.iter().filter(|(_, job)| !job.polling) {
            let seen = job.seen.as_ref();
            let seen = seen.and_then(|seen| Some((seen.stamp, seen.journal.as_ref()?)));
            appends.push(name, &job.ops, seen);
            if let Some(compaction) = seen.and_then(|(_, journal)| journal.cheap_compaction()) {
                compactions += &table.compact(name, &compaction);
            }
        }
        let only_appends = appends.rows.len() == jobs.len() && compactions.is_empty();
        let takes_shortcut = only_appends && is_first && last_floor.is_some();
        let select = || table.select(jobs.keys().map(Vec::as_slice));
        let result = if takes_shortcut {
            let result = store.driver.append(&appends).await;
            result.inspect_err(|_| *locked(&store.floor) = None)?
        } else if appends.rows.is_empty() {
            store.driver.run(Access::Read, &select()).await?
        } else {
            let script = table.append(&appends) + &compactions + &select();
            store.driver.run(Access::Write, &script).await?
        };

        let rows = Row::parse_all(result)?;
        let rows: HashMap<_, _> = rows.iter().map(|row| (&*row.name, row)).collect();
        // MariaDB leaves out no row, unless it has hidden an error that may have undone the write.
        let is_whole = || jobs.keys().all(|name| rows.contains_key(&**name));
        if takes_shortcut && table.dialect == Dialect::MySql && !is_whole() {
            *locked(&store.floor) = None;
            return Err(StoreError::unavailable(
                "the database returned only part of a write",
            ));
        }
        let floor_row = rows.get(FLOOR).copied();
        let floor = floor_row.map(|row| row.fence.max(0));
        *locked(&store.floor) = floor;
        let floor = if takes_shortcut && floor.is_none() {
            // It may be anything, so every grant is asked for again.
            i64::MAX
        } else {
            store.sweeper.saw(floor_row);
            floor.unwrap_or(0)
        };

        jobs.retain(|name, job| {
            match rows.get(&**name) {
                Some(row) => self.settle(name, job, row, stamp, floor),
                None => job.seen = None,
            }
            job.polling = false;
            if job.ops.is_empty()
                && let Some(seen) = job.seen.take()
            {
                store.sightings.remember(job.key.clone(), seen);
            }
            !job.ops.is_empty()
        });
        Ok(())
    }

    /// Answers what the row settles, and leaves in the job what it does not.
    fn settle(&mut self, name: &[u8], job: &mut Job, row: &Row, stamp: Stamp, floor: i64) {
        let store = self.store;
        let earlier = job.seen.take().and_then(|seen| seen.journal);
        // The row was locked from our write to our read, so our record is its last.
        let journal = row.replay(store.grace, earlier).filter(|journal| {
            job.polling || (journal.stamp == stamp && journal.outcomes.len() == job.ops.len())
        });
        let Some(journal) = journal else {
            return self.settle_unreadable(job, row);
        };

        if job.polling {
            let mut state = journal.state.clone();
            state.advance(row.now);
            if pace::can_sit_still(&state, &job.ops) {
                self.answer(job, &state, &vec![Outcome::Refused; job.ops.len()], floor);
            }
        } else {
            let (table, state) = (&store.driver.table, &journal.state);
            if job.ops.iter().any(|op| matches!(op, Op::Free { .. })) {
                self.chores += &news::announce(&store.context, table.dialect, &job.key, state, &[]);
            }
            if let Some(compaction) = journal.overdue_compaction() {
                self.chores += &table.compact(name, &compaction);
            }
            if state.is_empty() && row.expires_at > state.time {
                store.sweeper.emptied(name, stamp);
            }
            self.answer(job, state, &journal.outcomes, floor);
        }

        let client = store.context.client();
        let entries = journal.state.entries();
        let ours = entries.filter(|(owner, _)| owner.is_some_and(|owner| owner.client() == client));
        let now = row.now.max(journal.state.time);
        job.seen = ours.map(|(_, until)| until).max().map(|until| Sighting {
            stamp: row.stamp,
            useless_after: Instant::now() + duration(until.saturating_sub(now)),
            journal: Some(journal),
        });
    }

    /// The row counts as held by someone else. Waiters only watch it, so that it can expire.
    fn settle_unreadable(&mut self, job: &mut Job, row: &Row) {
        let waits = |op: &Op| matches!(op, Op::Take { wait: true, .. });
        job.seen = job.ops.iter().any(waits).then(|| Sighting {
            stamp: row.stamp,
            journal: None,
            useless_after: Instant::now() + 2 * pace::UNREADABLE_POLL,
        });
        job.ops.clear();
        for slot in job.slots.drain(..) {
            match slot {
                Slot::Release(index) => self.replies.releases[index] = Ok(Released::Absent),
                Slot::Renewal(index) => self.replies.renewals[index] = Ok(Renewed::Gone),
                Slot::Acquire(index) => {
                    self.replies.acquires[index] = Ok(Acquired::busy(None, pace::UNREADABLE_POLL));
                }
                Slot::Rewind => {}
            }
        }
    }

    fn answer(&mut self, job: &mut Job, state: &KeyState, outcomes: &[Outcome], floor: i64) {
        let (client, listening) = (self.store.context.client(), self.listening);
        let is_held_up =
            |outcome: &Outcome| matches!(outcome, Outcome::Refused | Outcome::Reserved { .. });
        let rewinds = outcomes.iter().any(is_held_up) && state.needs_rewind();
        let asked = std::mem::take(&mut job.ops).into_iter();
        let asked = asked.zip(std::mem::take(&mut job.slots));
        if rewinds {
            job.ops.push(Op::Rewind);
            job.slots.push(Slot::Rewind);
        }
        let mut poll = None;
        for ((op, slot), outcome) in asked.zip(outcomes) {
            let asks_again = match outcome {
                // An earlier row of this key may have had that fence. Asking again draws a higher one.
                Outcome::Granted { fence } => *fence <= floor,
                _ => rewinds && is_held_up(outcome),
            };
            match slot {
                Slot::Rewind => {}
                Slot::Release(index) => self.replies.releases[index] = Ok(outcome.released()),
                Slot::Renewal(index) => {
                    self.replies.renewals[index] = Ok(outcome.renewed(&self.batch.renewals[index]));
                }
                Slot::Acquire(_) if asks_again => {
                    job.ops.push(op);
                    job.slots.push(slot);
                }
                Slot::Acquire(index) => {
                    let poll = match outcome {
                        Outcome::Refused => {
                            *poll.get_or_insert_with(|| pace::retry_in(state, client, listening))
                        }
                        _ => Duration::ZERO,
                    };
                    let acquire = &self.batch.acquires[index];
                    self.replies.acquires[index] = state.acquired(acquire, outcome, poll);
                }
            }
        }
    }
}
