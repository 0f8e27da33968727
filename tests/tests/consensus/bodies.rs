//! Real bodies under `run`, and whether they overlapped.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dlock::Error;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::support::soon;

/// A body that works until it is stopped.
pub struct Body {
    steps: Arc<Mutex<Option<Steps>>>,
    pub call: JoinHandle<Result<(), Error>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Steps {
    pub fence: u64,
    pub first: Instant,
    pub last: Instant,
}

impl Body {
    pub fn spawn(mutex: dlock::Mutex) -> Self {
        let steps = Arc::new(Mutex::new(None));
        let shared = steps.clone();
        let call = mutex.run(move |guard| async move {
            let (fence, first) = (guard.fence(), Instant::now());
            loop {
                let last = Instant::now();
                *shared.lock().unwrap() = Some(Steps { fence, first, last });
                sleep(Duration::from_millis(2)).await;
            }
        });
        let call = tokio::spawn(call);
        Self { steps, call }
    }

    pub fn steps(&self) -> Option<Steps> {
        *self.steps.lock().unwrap()
    }

    /// Waits for a step that comes after now.
    pub async fn runs(&self) -> Steps {
        let now = Instant::now();
        soon(async {
            loop {
                match self.steps() {
                    Some(steps) if steps.last > now => return steps,
                    _ => assert!(!self.call.is_finished(), "the call has ended"),
                }
                sleep(Duration::from_millis(5)).await;
            }
        })
        .await
    }

    /// Waits until this body runs, and checks that `earlier` takes no step beside it.
    pub async fn succeeds(&self, earlier: &Self) -> Steps {
        let steps = self.runs().await;
        sleep(Duration::from_millis(300)).await;
        let last = earlier.steps().unwrap().last;
        assert!(
            last < steps.first,
            "they overlapped for {:?}",
            last - steps.first
        );
        steps
    }
}
