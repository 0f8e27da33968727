//! Holds the lock that the options describe, with the command in the place of a body.

use std::path::Path;
use std::time::Duration;

use dlock::{Client, Error, Guard, Once};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;

use crate::arguments::{Run, Wait};

/// The most characters that are sure to fit in a note.
const NOTE_LENGTH: usize = 64;

/// A lock whose body has started, and waits to be told how the command ended.
///
/// Dropping it interrupts that body, so the key stays taken for the lock delay.
pub struct Hold {
    pub guard: Guard,
    succeeded: oneshot::Sender<bool>,
    call: LocalBoxFuture<'static, Result<(), NoResult>>,
}

/// Why a body left no result for `--once` to keep.
enum NoResult {
    Lock(Error),
    CommandFailed,
}

impl From<Error> for NoResult {
    fn from(error: Error) -> Self {
        Self::Lock(error)
    }
}

impl Hold {
    /// Gives `None` if the command has already succeeded under `--once`.
    pub async fn take(client: &Client, options: &Run, wait: Wait) -> Result<Option<Self>, Error> {
        let (lend, lent) = oneshot::channel();
        let (succeeded, has_succeeded) = oneshot::channel();
        let body = async move |guard: Guard| {
            let _ = lend.send(guard);
            match has_succeeded.await {
                Ok(true) => Ok(()),
                _ => Err(NoResult::CommandFailed),
            }
        };

        // The lock types have the same builder methods, but share no trait.
        macro_rules! configured {
            ($lock:expr) => {{
                // It is the guardian that pauses the command.
                let lock = $lock.on_doubt(dlock::OnDoubt::Continue);
                let mut lock = lock.lease(options.lease).note(note(options));
                if let Some(limit) = options.max_hold {
                    lock = lock.max_hold(limit);
                }
                if let Some(delay) = options.lock_delay {
                    lock = lock.lock_delay(delay);
                }
                match wait {
                    Wait::AtMost(limit) => lock.wait(limit),
                    Wait::Forever => lock.wait_forever(),
                }
            }};
        }
        let (key, minimum) = (&options.key, options.min_hold.unwrap_or(Duration::ZERO));
        let lock = match options.permits {
            Some(permits) => {
                let semaphore = configured!(client.semaphore(key, permits).min_hold(minimum));
                semaphore.acquire().boxed()
            }
            None if options.shared => configured!(client.rwlock(key).min_hold(minimum))
                .read()
                .boxed(),
            None => configured!(client.mutex(key).min_hold(minimum))
                .lock()
                .boxed(),
        };
        let mut call = match options.once {
            Some(keep) => configured!(Once::new(key).client(client).keep(keep))
                .run(body)
                .boxed_local(),
            None => async move {
                let guard = lock.await?;
                let outcome = guard.scope(body(guard.reenter())).await?;
                guard.unlock().await?;
                outcome
            }
            .boxed_local(),
        };

        tokio::select! {
            biased;
            Ok(guard) = lent => Ok(Some(Self { guard, succeeded, call })),
            ended = &mut call => lock_error(ended).map(|()| None),
        }
    }

    /// Ends the body, and waits for the release.
    pub async fn release(self, succeeded: bool) -> Result<(), Error> {
        drop(self.guard);
        let _ = self.succeeded.send(succeeded);
        lock_error(self.call.await)
    }
}

fn lock_error(outcome: Result<(), NoResult>) -> Result<(), Error> {
    match outcome {
        Err(NoResult::Lock(error)) => Err(error),
        Ok(()) | Err(NoResult::CommandFailed) => Ok(()),
    }
}

/// The program's arguments are left out, since they may hold secrets.
fn note(options: &Run) -> String {
    options.note.clone().unwrap_or_else(|| {
        let program = Path::new(&options.command[0]).file_name();
        let name = program.unwrap_or_default().to_string_lossy();
        name.chars().take(NOTE_LENGTH).collect()
    })
}
