//! Applies a batch: one transaction appends to the journal of each key, and reads them all back.

use std::sync::atomic::Ordering;

use foldhash::HashMap;

use super::append::Appends;
use super::dialect::Dialect;
use super::marker::Reading;
use super::plan::{Job, Jobs, MAX_PAYLOAD, Slot, plan};
use super::request::Access;
use super::row_cache::CachedRow;
use super::store::SqlStore;
use super::table::{FLOOR, Row};
use super::{news, pace};
use crate::backend::rules::text::Stamp;
use crate::backend::rules::{KeyState, Op, Outcome, duration};
use crate::backend::{
    Acquired, Batch, REQUEST_TIMEOUT, Released, Renewed, Replies, StoreError, locked,
};
use crate::clock::Moment;

/// Another request follows a poll that finds its turn has come, a grant that a sweep overtook, a marker
/// that must be written, a step back of the clock, and a write that met another program's row.
const MAX_REQUESTS: usize = 5;

struct Execution<'a> {
    store: &'a SqlStore,
    batch: &'a Batch,
    replies: Replies,
    listening: bool,
    /// What the last request learned from the floor row.
    floor: Floor,
    /// Statements that no reply depends on.
    chores: String,
}

/// A grant or a renewal counts only with a known floor, and is asked for again otherwise.
#[derive(Clone, Copy)]
enum Floor {
    Unread,
    /// A sweep had the row, so the shortcut could not read it.
    Hidden,
    NeedsMarker,
    Known {
        fence: i64,
        marker: Reading,
    },
}

pub async fn execute(store: &SqlStore, batch: &Batch) -> Result<Replies, StoreError> {
    let unanswered = StoreError::unavailable("the lock table was too busy to answer");
    let mut execution = Execution {
        store,
        batch,
        replies: Replies {
            releases: vec![Err(unanswered.clone()); batch.releases.len()],
            renewals: vec![Err(unanswered.clone()); batch.renewals.len()],
            acquires: vec![Err(unanswered); batch.acquires.len()],
        },
        listening: store.listening.load(Ordering::Relaxed),
        floor: Floor::Unread,
        chores: String::new(),
    };
    let start = Moment::now();
    for mut jobs in plan(store, batch, execution.listening) {
        if let Err(error) = execution.finish(&mut jobs).await {
            return execution.fail(&jobs, error);
        }
        if Moment::now() - start > REQUEST_TIMEOUT {
            break;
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
    async fn finish(&mut self, jobs: &mut Jobs) -> Result<(), StoreError> {
        for _ in 0..MAX_REQUESTS {
            if !jobs.is_empty() {
                self.request(jobs).await?;
            }
        }
        Ok(())
    }

    /// Keeps the replies of the requests that have succeeded, if any have.
    fn fail(mut self, jobs: &Jobs, error: StoreError) -> Result<Replies, StoreError> {
        if matches!(self.floor, Floor::Unread) {
            return Err(error);
        }
        for slot in jobs.values().flat_map(|job| &job.slots) {
            match *slot {
                Slot::Release(index) => self.replies.releases[index] = Err(error.clone()),
                Slot::Renewal(index) => self.replies.renewals[index] = Err(error.clone()),
                Slot::Acquire(index) => self.replies.acquires[index] = Err(error.clone()),
                Slot::Rewind => {}
            }
        }
        Ok(self.replies)
    }

    /// Makes one request, and leaves the jobs that need another.
    async fn request(&mut self, jobs: &mut Jobs) -> Result<(), StoreError> {
        let (store, table) = (self.store, &self.store.driver.table);
        let stamp = Stamp::random(store.context.client());
        let last_floor = *locked(&store.floor);
        let mut appends = Appends::new(stamp, last_floor.unwrap_or(0));
        let mut upkeep = String::new();
        for (name, job) in jobs.iter().filter(|(_, job)| !job.polling) {
            let cached = job.cached.as_ref();
            let cached = cached.and_then(|row| Some((row.stamp, row.journal.as_ref()?)));
            appends.push(name, &job.ops, cached);
            if upkeep.len() < MAX_PAYLOAD
                && let Some(compaction) = cached.and_then(|(_, journal)| journal.cheap_compaction())
            {
                upkeep += &table.compact(name, &compaction);
            }
        }
        if matches!(self.floor, Floor::NeedsMarker) {
            upkeep += &store.rewrite_marker();
        }
        let only_appends = appends.rows.len() == jobs.len() && upkeep.is_empty();
        let is_first = matches!(self.floor, Floor::Unread);
        let takes_shortcut = only_appends && is_first && last_floor.is_some();
        let select = || table.select(jobs.keys().map(Vec::as_slice));
        let sent = Moment::now();
        let result = if takes_shortcut {
            let result = store.driver.append(&appends).await;
            result.inspect_err(|_| *locked(&store.floor) = None)?
        } else if appends.rows.is_empty() && upkeep.is_empty() {
            store.driver.run(Access::Read, &select()).await?
        } else {
            let script = table.append(&appends) + &upkeep + &select();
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
        let fence = floor_row.map(|row| row.fence.max(0));
        *locked(&store.floor) = fence;
        self.floor = if takes_shortcut && floor_row.is_none() {
            Floor::Hidden
        } else {
            store.sweeper.saw(floor_row);
            let fence = fence.unwrap_or(0);
            let marker = store.read_marker(floor_row, sent)?;
            marker.map_or(Floor::NeedsMarker, |marker| Floor::Known { fence, marker })
        };

        jobs.retain(|name, job| {
            match rows.get(&**name) {
                Some(row) => self.settle(name, job, row, stamp),
                None => job.cached = None,
            }
            job.polling = false;
            if job.ops.is_empty()
                && let Some(cached) = job.cached.take()
            {
                store.rows.put(job.key.clone(), cached);
            }
            !job.ops.is_empty()
        });
        Ok(())
    }

    /// Answers what the row settles, and leaves in the job what it does not.
    fn settle(&mut self, name: &[u8], job: &mut Job, row: &Row, stamp: Stamp) {
        let store = self.store;
        let earlier = job.cached.take().and_then(|cached| cached.journal);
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
                self.answer(job, &state, &vec![Outcome::Refused; job.ops.len()]);
            }
        } else {
            let (table, state) = (&store.driver.table, &journal.state);
            if job.ops.iter().any(|op| matches!(op, Op::Free { .. })) {
                self.chores += &news::announce(&store.context, table.dialect, &job.key, state, &[]);
            }
            if self.chores.len() < MAX_PAYLOAD
                && let Some(compaction) = journal.overdue_compaction()
            {
                self.chores += &table.compact(name, &compaction);
            }
            if state.is_empty() && row.expires_at > 0 {
                store.sweeper.emptied(name, stamp);
            }
            self.answer(job, state, &journal.outcomes);
        }

        let client = store.context.client();
        let entries = journal.state.entries();
        let ours = entries.filter(|(owner, _)| owner.is_some_and(|owner| owner.client() == client));
        let now = row.now.max(journal.state.time);
        let left = ours
            .map(|(_, until)| duration(until.saturating_sub(now)))
            .max();
        job.cached = left.map(|left| CachedRow::new(row.stamp, Some(journal), left));
    }

    /// The row counts as held by someone else. Waiters only watch it, so that it can expire.
    fn settle_unreadable(&mut self, job: &mut Job, row: &Row) {
        let waits = job
            .ops
            .iter()
            .any(|op| matches!(op, Op::Take { wait: true, .. }));
        job.cached = waits.then(|| CachedRow::new(row.stamp, None, 2 * pace::UNREADABLE_POLL));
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

    fn answer(&mut self, job: &mut Job, state: &KeyState, outcomes: &[Outcome]) {
        let (store, batch) = (self.store, self.batch);
        let rewinds = outcomes.iter().any(is_held_up) && state.needs_rewind();
        let asked = std::mem::take(&mut job.ops).into_iter();
        let asked = asked.zip(std::mem::take(&mut job.slots));
        if rewinds {
            job.push(Op::Rewind, Slot::Rewind);
        }
        let mut poll = None;
        for ((op, slot), outcome) in asked.zip(outcomes) {
            match (slot, self.floor) {
                (Slot::Rewind, _) => {}
                (Slot::Release(index), _) => self.replies.releases[index] = Ok(outcome.released()),
                (Slot::Renewal(index), Floor::Known { marker, .. }) => {
                    let mut renewed = outcome.renewed(&batch.renewals[index]);
                    if let Renewed::Held { confirmation, .. } = &mut renewed {
                        *confirmation = marker.confirmation;
                    }
                    self.replies.renewals[index] = Ok(renewed);
                }
                (Slot::Acquire(_), _) if rewinds && is_held_up(outcome) => job.push(op, slot),
                // An earlier row of this key may have had that fence. Asking again draws a higher one.
                (Slot::Acquire(_), Floor::Known { fence: floor, .. }) if matches!(*outcome, Outcome::Granted { fence } if fence <= floor) =>
                {
                    job.push(op, slot);
                }
                (Slot::Acquire(index), Floor::Known { marker, .. }) => {
                    let acquire = &batch.acquires[index];
                    if is_held_up(outcome) && poll.is_none() {
                        poll = Some(pace::retry_in(
                            state,
                            store.context.client(),
                            self.listening,
                        ));
                    }
                    let acquired = state.acquired(acquire, outcome, poll.unwrap_or_default());
                    self.replies.acquires[index] = acquired.map(|acquired| match acquired {
                        // The record stays. A request to undo it could arrive late, and end the real hold.
                        Acquired::Granted(_) | Acquired::Busy { .. }
                            if !marker.grace_left.is_zero() =>
                        {
                            let retry_in = pace::retry_in_grace(acquire, marker.grace_left);
                            Acquired::InGrace { retry_in }
                        }
                        Acquired::Granted(grant) => {
                            store.marker.note_fence(state.fence);
                            Acquired::Granted(grant.with_confirmation(marker.confirmation))
                        }
                        other => other,
                    });
                }
                (Slot::Renewal(_) | Slot::Acquire(_), _) => job.push(op, slot),
            }
        }
    }
}

fn is_held_up(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Refused | Outcome::Reserved { .. })
}
