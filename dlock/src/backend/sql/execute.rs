//! Applies a batch: one transaction appends to the journal of each key, and reads them all back.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::append::Appends;
use super::dialect::Dialect;
use super::driver::Access;
use super::journal::{Claimant, Journal, Op, Outcome, SPARE_FENCES, Stamp, State};
use super::table::{FLOOR, Row};
use super::{Store, duration, micros, news, pace};
use crate::backend::{Acquired, Batch, Grant, Key, Released, Renewed, Replies, StoreError, locked};
use crate::info::Mode;

/// A second request follows a poll that finds its turn has come, a grant that a sweep overtook, and a
/// write that met another program's row.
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
            let (owner, keep) = (release.owner, micros(release.keep));
            add(&release.key, Slot::Release(index), Op::Free { owner, keep });
        }
        for (index, renewal) in batch.renewals.iter().enumerate() {
            let (owner, terms) = (renewal.owner, &renewal.terms);
            let span = terms.renew.then(|| micros(terms.lease.max(renewal.keep)));
            let span = span.unwrap_or(0);
            add(
                &renewal.key,
                Slot::Renewal(index),
                Op::Renew { owner, span },
            );
        }
        for (index, acquire) in batch.acquires.iter().enumerate() {
            let terms = &acquire.terms;
            let op = Op::Take {
                by: Claimant {
                    owner: acquire.owner,
                    mode: terms.mode,
                    process: store.context.process().clone(),
                    value: terms.value.as_deref().map(Into::into),
                },
                span: micros(terms.lease.max(terms.min_hold)),
                wait: acquire.wait,
            };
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
        // The row was locked from our write to our read, so our record is its last.
        let journal = row.replay().filter(|journal| {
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
                    self.replies.acquires[index] = Ok(busy(None, pace::UNREADABLE_POLL));
                }
            }
        }
    }

    fn answer(&mut self, job: &mut Job, state: &State, outcomes: &[Outcome], floor: i64) {
        let (client, listening) = (self.store.context.client(), self.listening);
        let mut retry_in = None;
        let asked = std::mem::take(&mut job.ops).into_iter();
        for ((op, slot), outcome) in asked.zip(std::mem::take(&mut job.slots)).zip(outcomes) {
            let done = *outcome == Outcome::Done;
            match (slot, outcome) {
                (Slot::Release(index), _) => {
                    let released = if done {
                        Released::Freed
                    } else {
                        Released::Absent
                    };
                    self.replies.releases[index] = Ok(released);
                }
                (Slot::Renewal(index), _) => {
                    let valid_for = self.batch.renewals[index].terms.lease;
                    let renewed = if done {
                        Renewed::held(valid_for, None)
                    } else {
                        Renewed::Gone
                    };
                    self.replies.renewals[index] = Ok(renewed);
                }
                // An earlier row of this key may have had that fence. Asking again draws a higher one.
                (Slot::Acquire(_), &Outcome::Granted { fence }) if fence <= floor => {
                    job.ops.push(op);
                    job.slots.push(slot);
                }
                (Slot::Acquire(index), &Outcome::Granted { fence }) => {
                    let terms = &self.batch.acquires[index].terms;
                    let exclusive = terms.mode == Mode::Exclusive;
                    self.replies.acquires[index] = Ok(Acquired::Granted(
                        Grant::new(fence.unsigned_abs(), terms.lease)
                            .with_spare_fences(if exclusive { SPARE_FENCES } else { 0 }),
                    ));
                }
                (Slot::Acquire(index), Outcome::Disagreed { ours, theirs }) => {
                    self.replies.acquires[index] = Err(StoreError::config(format!(
                        "the semaphore is in use with {theirs} permits, but this caller says {ours}"
                    )));
                }
                (Slot::Acquire(index), _) => {
                    let delay =
                        retry_in.get_or_insert_with(|| pace::retry_in(state, client, listening));
                    self.replies.acquires[index] = Ok(busy(Some(state), *delay));
                }
            }
        }
    }
}

fn busy(state: Option<&State>, retry_in: Duration) -> Acquired {
    let hold = state.and_then(|state| state.holds.values().next());
    let holder = hold.map(|hold| hold.by.process.clone());
    Acquired::busy(holder, retry_in)
}
