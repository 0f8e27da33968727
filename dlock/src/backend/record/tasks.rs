//! What a client does beside its requests: it watches for changes, and it sweeps.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::observation::Observation;
use super::records::Records;
use super::store::{ChangeListener, Changes, Record, RecordStore};
use crate::backend::StoreErrorKind;
use crate::backend::rules::KeyState;
use crate::clock::Moment;

const WATCH_RETRY: Duration = Duration::from_secs(2);

/// The time between two sweeps, and the most that one page of a sweep may take.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// What a client's requests and its tasks tell each other.
#[derive(Default)]
pub struct Activity {
    /// A batch has been sent.
    pub used: Notify,
    /// An owner has been told to wait.
    pub waited: Notify,
    pub is_watching: AtomicBool,
}

/// Runs the store's watch while there are waiters. It costs the store work for every write by anyone.
pub async fn watch<S: RecordStore>(records: Arc<Records<S>>, activity: Arc<Activity>) {
    let changes = Changes(records.clone());
    loop {
        activity.waited.notified().await;
        records.limit.admit(1).await;
        activity.is_watching.store(true, Relaxed);
        let result = records.store.watch(&changes).await;
        activity.is_watching.store(false, Relaxed);
        if result.is_err_and(|error| error.kind() == StoreErrorKind::Unsupported) {
            return;
        }
        sleep(WATCH_RETRY).await;
    }
}

/// Sweeps while the store is used, and twice after: once to see each record, and once to delete it.
pub async fn sweep<S: RecordStore>(records: Arc<Records<S>>, activity: Arc<Activity>) {
    loop {
        activity.used.notified().await;
        for _ in 0..2 {
            sleep(SWEEP_INTERVAL.mul_f64(0.5 + fastrand::f64())).await;
            // After a failure, the next sweep starts over.
            let mut cursor = None;
            while let Ok(Ok(Some(next))) =
                timeout(SWEEP_INTERVAL, records.sweep(cursor.as_deref())).await
            {
                cursor = Some(next);
            }
        }
    }
}

impl<S: RecordStore> Records<S> {
    /// Wakes this client's waiters if it is their turn.
    pub fn wake_if_next(&self, key: &str, state: &KeyState) {
        let mut waiters = state.to_wake().iter();
        if waiters.any(|waiter| waiter.owner.client() == self.context.client()) {
            self.context.wake(key);
        }
    }
}

impl<S: RecordStore> ChangeListener for Records<S> {
    fn written(&self, key: &str, record: Record) {
        let Some(seen) = self
            .last_seen(key)
            .filter(|it| it.version != record.version)
        else {
            return;
        };
        let Some(news) = Observation::parse(record, Moment::now(), Some(&seen)) else {
            return;
        };
        // Old news would only start a round of reads. Another library leaves the record's time as it was.
        let is_foreign = seen.has_foreign_holder() || news.has_foreign_holder();
        if news.state.time + i64::from(is_foreign) <= seen.state.time {
            return;
        }
        let news = Arc::new(news);
        self.remember(key, &news);
        let state = &news.state;
        match seen.has_foreign_holder() && !news.has_foreign_holder() {
            // Those who waited for it have no place in the queue.
            true => self.context.wake(key),
            false => self.wake_if_next(key, state),
        }
        let mut ours = seen.state.holds.iter();
        if ours.any(|hold| {
            let owner = hold.by.owner;
            owner.client() == self.context.client()
                && !hold.is_kept()
                && state.holds.get(owner).is_none_or(|now| now.is_kept())
        }) {
            self.context.doubt(key);
        }
    }
}
