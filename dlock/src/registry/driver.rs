//! The loop that carries batches to the backend and keeps the timers.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::alarm::Alarm;
use super::shared::Shared;
use super::state::{EpochCheck, Receipt};
use crate::backend::{Backend, Batch, REQUEST_TIMEOUT, Replies, StoreError};
use crate::clock::Moment;

/// Tokio's timers stop during a suspend, so a driver with work ahead looks at the clock this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How long a closed client goes on without any release being confirmed.
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);

/// Owns a client's backend. However it ends, even by a panic, every hold ends and every call fails.
pub(super) struct Driver {
    pub shared: Arc<Shared>,
    pub backend: Arc<dyn Backend>,
    /// The connections that the backend has opened, and wants polled along with its requests.
    pub connections: UnboundedReceiver<BoxFuture<'static, ()>>,
}

impl Drop for Driver {
    fn drop(&mut self) {
        let shared = &self.shared;
        // If the state is what panicked, it may do so again.
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| shared.close()));
        shared.update(|state| state.abandon(shared.now()));
        let _ = shared.stopped.set(());
    }
}

impl Driver {
    /// Runs until the client is closed and its releases are sent.
    pub async fn run(mut self) {
        let work = async {
            drive(&self.shared, &*self.backend).await;
            let _ = timeout(REQUEST_TIMEOUT, self.backend.close()).await;
        };
        tokio::select! {
            biased;
            () = work => {}
            () = serve(&mut self.connections) => {}
        }
    }
}

/// Polls the backend's connections. It never ends.
async fn serve(opened: &mut UnboundedReceiver<BoxFuture<'static, ()>>) {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.next() => {}
            Some(new) = opened.recv() => connections.push(AssertUnwindSafe(new).catch_unwind()),
            else => std::future::pending().await,
        }
    }
}

async fn drive(shared: &Shared, backend: &dyn Backend) {
    let mut batches = FuturesUnordered::new();
    let mut checks = FuturesUnordered::new();
    let mut alarm = Alarm::new();
    let mut closing = Closing::default();
    loop {
        let now = shared.now();
        let plan = shared.drive(|state, driver_due| {
            state.fire_timers(now);
            if state.is_drained() {
                state.close(now);
            }
            let (check, batch) = (state.next_epoch_check(now), state.next_batch(now));
            if state.is_closed() && (state.is_empty() || closing.is_stuck(state.releasing(), now)) {
                return None;
            }
            *driver_due = match state.next_work() {
                Moment::NEVER if !state.is_closed() => Moment::NEVER,
                next => next.min(now + LONGEST_SLEEP),
            };
            Some((check, batch, *driver_due))
        });
        let Some((check, batch, next_work)) = plan else {
            return;
        };
        if let Some(check) = check {
            checks.push(confirm(shared, backend, check));
        }
        if let Some((batch, receipt)) = batch {
            let mut call = Box::pin(execute(shared, backend, batch, receipt));
            if call.as_mut().now_or_never().is_some() {
                continue;
            }
            // It reaches the wire before the next is made or answered, so that the store works meanwhile.
            if !batches.is_empty() || next_work <= now {
                yield_now().await;
            }
            batches.push(call);
        }
        if next_work > now {
            alarm.ring_by(next_work, now);
        }
        tokio::select! {
            biased;
            Some(()) = checks.next() => {}
            Some(()) = batches.next() => {}
            () = yield_now(), if next_work <= now => {}
            () = shared.work.notified() => {}
            () = poll_fn(|context| alarm.poll(context)) => {}
        }
    }
}

/// Sends what is due, for a caller that blocks the one thread on which the driver could.
///
/// That happens only to `memory://` under paused time, whose calls end at once.
pub(super) fn stand_in(shared: &Shared, backend: &dyn Backend) {
    while let Some((batch, receipt)) = shared.update(|state| state.next_batch(shared.now())) {
        pollster::block_on(execute(shared, backend, batch, receipt));
    }
    shared.work.notify_one();
}

/// Turns a backend call that hangs or panics into a failure, so that it cannot stop the client.
pub(super) async fn contained<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    match timeout(5 * REQUEST_TIMEOUT, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) => Err(StoreError::unavailable("the backend panicked")),
        Err(_) => Err(StoreError::timed_out()),
    }
}

async fn execute(shared: &Shared, backend: &dyn Backend, batch: Batch, receipt: Receipt) {
    let is_complete = |replies: &Replies| {
        replies.releases.len() == batch.releases.len()
            && replies.renewals.len() == batch.renewals.len()
            && replies.acquires.len() == batch.acquires.len()
    };
    let outcome = match contained(backend.execute(&batch)).await {
        Ok(replies) if !is_complete(&replies) => Err(StoreError::unavailable(
            "the backend's replies do not match its batch",
        )),
        outcome => outcome,
    };
    let now = shared.now();
    if outcome.is_ok() {
        shared.round_trip.store(now.0 - receipt.sent.0, Relaxed);
    }
    shared.drive(|state, driver_due| {
        *driver_due = Moment::ZERO;
        state.settle(&batch, receipt, outcome, now);
    });
}

async fn confirm(shared: &Shared, backend: &dyn Backend, check: EpochCheck) {
    let outcome = contained(backend.confirm(check.epoch)).await;
    shared.drive(|state, driver_due| {
        *driver_due = Moment::ZERO;
        state.settle_epoch_check(check, outcome, shared.now());
    });
}

/// Watches a closed client's releases go out.
#[derive(Default)]
struct Closing {
    /// How many were left when that number last changed, and when that was.
    progress: Option<(usize, Moment)>,
}

impl Closing {
    fn is_stuck(&mut self, left: usize, now: Moment) -> bool {
        self.progress.take_if(|(earlier, _)| *earlier != left);
        let (_, since) = *self.progress.get_or_insert((left, now));
        now >= since + CLOSING_PATIENCE
    }
}
