//! A body that runs under `run`, and shows whether it is still being polled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dlock::{Client, Error};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::support::SOON;

const STEP: Duration = Duration::from_millis(5);
/// Longer than the default grace period, so a body that runs for so long is being confirmed.
pub const PAST_GRACE: Duration = Duration::from_millis(2500);

/// It takes a step every few milliseconds, for as long as dlock lets it.
pub struct Body {
    key: String,
    fence: u64,
    steps: Arc<AtomicU64>,
    task: JoinHandle<Result<(), Error>>,
}

impl Body {
    /// Returns once it has the lock.
    pub async fn start(client: &Client, key: &str) -> Self {
        let (mutex, steps) = (client.mutex(key), Arc::new(AtomicU64::new(0)));
        let (started, fence) = oneshot::channel();
        let counter = steps.clone();
        let task = tokio::spawn(async move {
            let run = mutex.run(|guard| async move {
                let _ = started.send(guard.fence());
                loop {
                    counter.fetch_add(1, Relaxed);
                    sleep(STEP).await;
                }
            });
            run.await
        });
        let Ok(fence) = fence.await else {
            panic!("{key} was not granted: {:?}", task.await);
        };
        Self {
            key: key.into(),
            fence,
            steps,
            task,
        }
    }

    /// Runs a rival's body under the same key. This one must take no step once that has started.
    pub async fn expect_to_stop_before(&self, rival: &Client) {
        let mutex = rival.mutex(&self.key);
        let run = mutex.run(|guard| async move {
            assert!(guard.fence() > self.fence, "the fence fell");
            assert!(
                !self.steps_within(50 * STEP).await,
                "two bodies ran at once"
            );
            Ok::<_, Error>(())
        });
        run.await.expect("the rival's run");
    }

    /// Checks that it is still running after more than a grace period.
    pub async fn expect_to_go_on(&self) {
        sleep(PAST_GRACE).await;
        assert!(self.steps_within(SOON / 5).await, "the body has stopped");
    }

    /// Waits until it is no longer polled, though its hold has not ended.
    pub async fn expect_to_pause(&self) {
        let pause = async { while self.steps_within(100 * STEP).await {} };
        timeout(SOON / 5, pause).await.expect("a pause");
        assert!(!self.task.is_finished(), "the hold has ended");
    }

    async fn steps_within(&self, time: Duration) -> bool {
        let (before, deadline) = (self.steps.load(Relaxed), Instant::now() + time);
        while self.steps.load(Relaxed) == before && Instant::now() < deadline {
            sleep(STEP).await;
        }
        self.steps.load(Relaxed) != before
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.task.abort();
    }
}
