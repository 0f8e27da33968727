//! The loop that carries batches to the backend and keeps the timers.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout};

use super::alarm::Alarm;
use super::connections::Connections;
use super::shared::Shared;
use super::state::{EpochCheck, Receipt};
use super::subtasks::Subtasks;
use crate::backend::{Backend, Batch, REQUEST_TIMEOUT, Replies, StoreError};
use crate::clock::Moment;

/// Tokio's timers stop during a suspend, so a driver with work ahead looks at the clock this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How many turns the driver takes in a row before other tasks get theirs.
const MOST_TURNS: u32 = 8;
/// A backend gives up on its store much sooner. A call that is still running after so long is dropped.
const LONGEST_CALL: Duration = REQUEST_TIMEOUT.saturating_mul(5);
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
        let (shared, backend) = (&*self.shared, &*self.backend);
        let mut connections = Connections::new(&shared.work, &mut self.connections);
        drive(shared, backend, &mut connections).await;

        let mut closing = pin!(timeout(REQUEST_TIMEOUT, backend.close()));
        poll_fn(|context| {
            shared.work.register(context.waker());
            connections.poll_woken();
            closing.as_mut().poll(context).map(drop)
        })
        .await;
    }
}

async fn drive(shared: &Shared, backend: &dyn Backend, connections: &mut Connections<'_>) {
    let mut requests = Subtasks::new(&shared.work);
    let mut alarm = Alarm::new(shared.work.sibling());
    let mut closing = Closing::default();
    let (mut turns_without_rest, mut requests_woken_at) = (0, Moment::ZERO);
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
            let is_idle = requests.is_empty() && batch.is_none() && check.is_none();
            let next_work = match state.next_work() {
                Moment::NEVER if is_idle && !state.is_closed() => Moment::NEVER,
                next => next.min(now + LONGEST_SLEEP),
            };
            // An alarm that is left from earlier work spares the next release a wake-up to set one.
            *driver_due = next_work.min(alarm.rings_at());
            Some((check, batch, next_work))
        });
        let Some((check, batch, next_work)) = plan else {
            return;
        };
        if now >= requests_woken_at + LONGEST_SLEEP / 2 {
            // So that one that hangs sees the time.
            requests.wake_all();
            requests_woken_at = now;
        }
        if let Some(check) = check {
            requests.start(Box::pin(confirm(shared, backend, check)));
        }
        let mut should_yield = next_work <= now;
        if let Some((batch, receipt)) = batch {
            should_yield |= !requests.is_empty();
            if !requests.start(Box::pin(execute(shared, backend, batch, receipt))) {
                continue;
            }
            // It reaches the wire before the next is made or answered, so that the store works meanwhile.
            // A backend with no connection here needs its own tasks to run for that.
            should_yield &= !connections.poll_woken();
        }
        turns_without_rest += 1;
        if should_yield || turns_without_rest > MOST_TURNS {
            yield_now().await;
            turns_without_rest = 0;
        }
        if next_work > now {
            alarm.ring_by(next_work, now);
        }
        poll_fn(|context| {
            let is_due = alarm.has_rung() || next_work <= now;
            connections.poll_woken();
            requests.poll_woken();
            if shared.work.take() || is_due {
                return Poll::Ready(());
            }
            turns_without_rest = 0;
            shared.work.register(context.waker());
            let is_signalled = shared.work.is_raised() || alarm.signal.is_raised();
            if is_signalled || connections.any_woken() || requests.any_woken() {
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
    }
}

/// Sends what is due, for a caller that blocks the one thread on which the driver could.
///
/// That happens only to `memory://` under paused time, whose calls end at once.
pub(super) fn stand_in(shared: &Shared, backend: &dyn Backend) {
    while let Some((batch, receipt)) = shared.update(|state| state.next_batch(shared.now())) {
        pollster::block_on(execute(shared, backend, batch, receipt));
    }
    shared.work.raise();
}

/// Turns a backend call that hangs or panics into a failure, so that it cannot stop the client.
pub(super) async fn contained<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let outcome = timeout(LONGEST_CALL, contained_by_driver(call)).await;
    outcome.unwrap_or_else(|_| Err(StoreError::timed_out()))
}

/// As [`contained`], with no timer of its own. The driver polls each request about once a second.
async fn contained_by_driver<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let mut call = pin!(AssertUnwindSafe(call).catch_unwind());
    let mut deadline = None;
    poll_fn(|context| match call.as_mut().poll(context) {
        Poll::Ready(outcome) => Poll::Ready(
            outcome.unwrap_or_else(|_| Err(StoreError::unavailable("the backend panicked"))),
        ),
        Poll::Pending => {
            let now = Instant::now();
            match now < *deadline.get_or_insert(now + LONGEST_CALL) {
                true => Poll::Pending,
                false => Poll::Ready(Err(StoreError::timed_out())),
            }
        }
    })
    .await
}

async fn execute(shared: &Shared, backend: &dyn Backend, batch: Batch, receipt: Receipt) {
    let is_complete = |replies: &Replies| {
        replies.releases.len() == batch.releases.len()
            && replies.renewals.len() == batch.renewals.len()
            && replies.acquires.len() == batch.acquires.len()
    };
    let outcome = match contained_by_driver(backend.execute(&batch)).await {
        Ok(replies) if !is_complete(&replies) => Err(StoreError::unavailable(
            "the backend's replies do not match its batch",
        )),
        outcome => outcome,
    };
    let now = shared.now();
    if outcome.is_ok() {
        shared.round_trip.store(now.0 - receipt.sent.0, Relaxed);
    }
    let is_closed = shared.update(|state| {
        state.settle(&batch, receipt, outcome, now);
        state.is_closed()
    });
    if is_closed {
        shared.work.raise();
    }
}

async fn confirm(shared: &Shared, backend: &dyn Backend, check: EpochCheck) {
    let outcome = contained_by_driver(backend.confirm(check.epoch)).await;
    shared.update(|state| state.settle_epoch_check(check, outcome, shared.now()));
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
