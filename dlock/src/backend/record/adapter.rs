//! The [`Backend`] of a [`RecordStore`].

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use super::observation::FOREIGN_OWNER;
use super::records::Records;
use super::store::{Cleanup, FLOOR_KEY, Record, RecordStore};
use super::tasks::{self, Activity};
use super::update::Updated;
use crate::backend::rules::{ForceWait, KeyState, Op, Outcome, duration, micros};
use crate::backend::{
    Acquire, Acquired, Backend, Batch, CONNECT_TIMEOUT, Context, ForceUnlock, Forced, Owner, Page,
    Profile, REQUEST_TIMEOUT, Replies, StoreError, StoreErrorKind, async_trait,
};
use crate::clock::Moment;
use crate::info::{Finding, LockInfo};
use crate::locked;

/// The longest that a waiter goes without asking, so that it keeps its place.
const LONGEST_POLL: Duration = Duration::from_secs(1);

const SHORTEST_POLL: Duration = Duration::from_millis(20);

/// Looking sooner makes more writes race, and on some servers the loser takes seconds. So after an update
/// that is as slow as that, waiters keep to the usual pace for a while.
const SLOW_UPDATE: Duration = Duration::from_millis(500);
const WARY_TIME: Duration = Duration::from_secs(60);

const BATCHES_IN_FLIGHT: usize = 4;

/// The longest that a batch waits for the rate limit. Meanwhile it takes up a place that renewals may need.
const LONGEST_THROTTLE: Duration = Duration::from_secs(1);

/// Locks on a [`RecordStore`].
pub struct RecordBackend<S> {
    records: Arc<Records<S>>,
    activity: Arc<Activity>,
    tasks: OnceLock<Vec<AbortOnDropHandle<()>>>,
    wary_until: Mutex<Moment>,
}

impl<S: RecordStore> RecordBackend<S> {
    /// The backend of the client that `context` is from.
    pub fn new(store: S, context: Context) -> Self {
        Self {
            records: Arc::new(Records::new(store, context)),
            activity: Arc::default(),
            tasks: OnceLock::new(),
            wary_until: Mutex::new(Moment::ZERO),
        }
    }

    fn start_tasks(&self) -> Vec<AbortOnDropHandle<()>> {
        let watch = tasks::watch(self.records.clone(), self.activity.clone());
        let sweep = tasks::sweep(self.records.clone(), self.activity.clone());
        let sweep = self.deletes().then(|| tokio::spawn(sweep));
        let tasks = [tokio::spawn(watch)].into_iter().chain(sweep);
        tasks.map(AbortOnDropHandle::new).collect()
    }

    async fn connect(&self) -> Result<(), StoreError> {
        let result = tokio::time::timeout(CONNECT_TIMEOUT, self.records.store.connect()).await;
        result.unwrap_or_else(|_| Err(StoreError::timed_out()))
    }

    /// Sends one request that is not part of a batch.
    async fn ask<T>(
        &self,
        request: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.connect().await?;
        self.records.limit.admit(1).await;
        bounded(request).await
    }

    fn deletes(&self) -> bool {
        self.records.cleanup != Cleanup::Never
    }

    /// Others must know the lease of a hold that is renewed, to tell when its renewal is overdue.
    fn take(&self, acquire: &Acquire) -> Op {
        let mut op = Op::acquire(acquire, self.records.context.process());
        if let Op::Take { by, .. } | Op::TakeOver { by, .. } = &mut op
            && acquire.terms.renew
        {
            by.lease = Some(micros(acquire.terms.lease));
        }
        op
    }

    fn acquired(
        &self,
        acquire: &Acquire,
        state: &KeyState,
        outcome: &Outcome,
    ) -> Result<Acquired, StoreError> {
        if acquire.wait && *outcome == Outcome::Refused {
            self.activity.waited.notify_one();
        }
        let usual = self.records.store.poll_interval().min(LONGEST_POLL);
        let poll = match self.activity.is_watching.load(Relaxed) {
            true => LONGEST_POLL,
            false if Moment::now() < *locked(&self.wary_until) => usual,
            false => poll_pause(state, acquire.owner, usual),
        };
        let poll = poll.mul_f64(1.0 - fastrand::f64() / 4.0);
        let mut reply = state.acquired(acquire, outcome, poll)?;
        if let (Acquired::Busy { holder, .. }, Some(_)) =
            (&mut reply, state.holds.get(FOREIGN_OWNER))
        {
            *holder = None;
        }
        Ok(reply)
    }

    fn state(&self, key: &str, record: Record) -> Result<KeyState, StoreError> {
        Ok(self.records.observe(key, record)?.state_at(Moment::now()))
    }

    fn describe(&self, key: &str, record: Record) -> Result<LockInfo, StoreError> {
        let is_dated = !record.age.is_zero();
        let state = self.state(key, record)?;
        let mut lock = state.describe(key, state.time);
        for holder in &mut lock.holders {
            if !is_dated {
                (holder.age, holder.lease_left) = (None, None);
            }
            if state.holds.get(FOREIGN_OWNER).is_some() {
                (holder.process, holder.fence, holder.age) = (None, None, None);
            }
        }
        Ok(lock)
    }
}

#[async_trait]
impl<S: RecordStore> Backend for RecordBackend<S> {
    fn profile(&self) -> Profile {
        // The keys of a batch are updated side by side, and its slowest holds up all of its replies.
        // Batches that have waited their longest must stay within the rate limit, at three requests a key.
        let rate = self.records.store.rate_limit();
        let size = rate.map_or(usize::MAX, |rate| {
            rate.get() as usize / (3 * BATCHES_IN_FLIGHT)
        });
        Profile {
            max_result_bytes: self.records.store.max_result_bytes(),
            keeps_values: true,
            hands_over: true,
            ..Profile::new(
                size.max(2).min(self.records.store.batch_size()),
                BATCHES_IN_FLIGHT,
            )
        }
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError> {
        self.connect().await?;
        self.tasks.get_or_init(|| self.start_tasks());
        self.activity.used.notify_one();
        if batch.renewals.is_empty() {
            let _ = tokio::time::timeout(LONGEST_THROTTLE, self.records.limit.admit(0)).await;
        }

        let mut ops = BTreeMap::<&str, Vec<Op>>::new();
        let mut add = |key, op| {
            let ops = ops.entry(key).or_default();
            ops.push(op);
            (key, ops.len() - 1)
        };
        let releases = batch
            .releases
            .iter()
            .map(|it| add(&it.key, Op::release(it)));
        let releases: Vec<_> = releases.collect();
        let renewals = batch
            .renewals
            .iter()
            .map(|it| add(&it.key, Op::renewal(it)));
        let renewals: Vec<_> = renewals.collect();
        let acquires = batch.acquires.iter().map(|it| add(&it.key, self.take(it)));
        let acquires: Vec<_> = acquires.collect();

        let (mut updates, began) = (Vec::new(), Moment::now());
        for (&key, ops) in &ops {
            updates.push(bounded(self.records.update(key, |_| ops.clone())));
        }
        let updates: BTreeMap<_, _> = ops.keys().copied().zip(join_all(updates).await).collect();
        if Moment::now() > began + SLOW_UPDATE {
            *locked(&self.wary_until) = began + WARY_TIME;
        }
        let is_outage = |error: &StoreError| error.kind() == StoreErrorKind::Unavailable;
        if updates
            .values()
            .all(|update| update.as_ref().is_err_and(is_outage))
            && let Some(Err(error)) = updates.values().next()
        {
            return Err(error.clone());
        }
        let result = |(key, index): (&str, usize)| match &updates[key] {
            Ok(Updated { state, outcomes }) => Ok((state, &outcomes[index])),
            Err(error) => Err(error.clone()),
        };

        let releases = releases.into_iter().map(|(key, index)| {
            let (state, outcome) = result((key, index))?;
            self.records.wake_if_next(key, state);
            Ok(outcome.released())
        });
        let renewals = renewals.into_iter().zip(&batch.renewals);
        let renewals = renewals.map(|(slot, renewal)| Ok(result(slot)?.1.renewed(renewal)));
        let acquires = acquires.into_iter().zip(&batch.acquires);
        let acquires = acquires.map(|(slot, acquire)| {
            let (state, outcome) = result(slot)?;
            self.acquired(acquire, state, outcome)
        });
        Ok(Replies {
            releases: releases.collect(),
            renewals: renewals.collect(),
            acquires: acquires.collect(),
        })
    }

    async fn kept_value(&self, key: &str) -> Result<Option<Arc<str>>, StoreError> {
        match self.ask(self.records.store.read(key)).await? {
            Some(record) => Ok(self.state(key, record)?.kept_value().cloned()),
            None => Ok(None),
        }
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, StoreError> {
        match self.ask(self.records.store.read(key)).await? {
            Some(record) => self.describe(key, record),
            None => Ok(LockInfo::new(key, Vec::new(), 0)),
        }
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let page = self.ask(self.records.store.list(prefix, cursor)).await?;
        let records = page.records.into_iter();
        let locks = records.filter_map(|(key, record)| self.describe(&key, record).ok());
        Ok(Page {
            locks: locks.filter(|lock| !lock.holders.is_empty()).collect(),
            next: page.next,
        })
    }

    async fn force_unlock(&self, key: &str, how: &ForceUnlock) -> Result<Forced, StoreError> {
        let plan = |state: &KeyState| state.force(how, ForceWait::Lease);
        let Updated { state, outcomes } = self.ask(self.records.update(key, plan)).await?;
        self.records.context.doubt(key);
        self.records.wake_if_next(key, &state);
        Ok(state.forced(&outcomes))
    }

    async fn ping(&self) -> Result<(), StoreError> {
        // The floor is remembered for the first record that this client makes.
        self.ask(self.records.read(FLOOR_KEY)).await.map(drop)
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        self.ping().await?;
        // It may take several requests.
        let check = tokio::time::timeout(CONNECT_TIMEOUT, self.records.store.check()).await;
        let mut findings = check.unwrap_or_else(|_| Err(StoreError::timed_out()))?;
        findings.push(Finding::guarantee(
            "conditional-writes",
            "Each change is a conditional write, and expiry depends on no client's wall clock.",
        ));
        Ok(findings)
    }

    /// A process that lives only for a moment has no other chance to sweep.
    async fn close(&self) {
        if self.deletes() && self.tasks.get().is_some() {
            let _ = bounded(self.records.sweep(None)).await;
        }
    }
}

impl<S> fmt::Debug for RecordBackend<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordBackend").finish_non_exhaustive()
    }
}

/// A hold that has only just begun is likely to end soon, and the key then lies idle until its next waiter
/// looks. So the first two waiters look again after as long as the hold has lasted.
fn poll_pause(state: &KeyState, waiter: Owner, usual: Duration) -> Duration {
    if state.position(waiter).is_none_or(|position| position > 1) {
        return usual;
    }
    let began = state.holds.iter().map(|hold| hold.since).max();
    let age = began.map_or(usual / 4, |began| duration(state.time - began));
    age.max(SHORTEST_POLL).min(usual)
}

async fn bounded<T>(call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    let result = tokio::time::timeout(REQUEST_TIMEOUT, call).await;
    result.unwrap_or_else(|_| Err(StoreError::timed_out()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Terms;
    use crate::{Mode, Process};

    #[test]
    fn only_the_first_two_waiters_look_sooner_and_only_while_the_hold_is_young() {
        let millis = Duration::from_millis;
        let owners = [0, 1, 2, 3].map(|serial| Owner::new(7, serial));
        let terms = Arc::new(Terms::new(Mode::Exclusive, millis(30_000)));
        let take = |owner| {
            let acquire = Acquire::new("key".into(), owner, terms.clone(), true);
            Op::acquire(&acquire, &Process::current())
        };
        let mut state = KeyState::default();
        state.apply(1, 0, owners.map(take));
        for (age, expected) in [(0, [20, 20, 250]), (90, [90, 90, 250]), (900, [250; 3])] {
            state.advance(1 + micros(millis(age)));
            let pauses = [1, 2, 3].map(|waiter| poll_pause(&state, owners[waiter], millis(250)));
            assert_eq!(pauses, expected.map(millis));
        }
    }
}
