//! What a client does beside its requests: it watches for changes, and it sweeps.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::observation::parse;
use super::records::Records;
use super::store::{ChangeListener, Changes, RecordStore};
use crate::backend::StoreErrorKind;
use crate::backend::rules::KeyState;

const WATCH_RETRY: Duration = Duration::from_secs(2);

/// The time between two sweeps, and the most that one page of a sweep may take.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// Keeps the store's watch running, and `is_watching` true while it is.
pub async fn watch<S: RecordStore>(records: Arc<Records<S>>, is_watching: Arc<AtomicBool>) {
    let changes = Changes(records.clone());
    loop {
        is_watching.store(true, Relaxed);
        let result = records.store.watch(&changes).await;
        is_watching.store(false, Relaxed);
        if result.is_err_and(|error| error.kind() == StoreErrorKind::Unsupported) {
            return;
        }
        sleep(WATCH_RETRY).await;
    }
}

/// Sweeps while the store is `used`, and twice after: once to see each record, and once to delete it.
pub async fn sweep<S: RecordStore>(records: Arc<Records<S>>, used: Arc<Notify>) {
    loop {
        used.notified().await;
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
    fn written(&self, key: &str, text: &str) {
        let Some(seen) = self.last_seen(key) else {
            return;
        };
        // News of a version that this client knows already would only start a round of reads.
        let Some(state) = parse(text).filter(|state| state.time > seen.state.time) else {
            return;
        };
        self.wake_if_next(key, &state);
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
