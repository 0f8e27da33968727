//! Letting work that holds a lock run to its end after its caller has gone.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tracing::{Instrument, Span};

use super::chain;
use super::holds::{Holds, interrupting};
use super::scope::Scope;
use crate::registry::Registry;

thread_local! {
    /// Whether a [`Finish`] is being polled.
    static IS_WATCHED: Cell<bool> = const { Cell::new(false) };
    /// Whether one further out has been granted a lock.
    static OUTER_HOLDS: Cell<bool> = const { Cell::new(false) };
    /// The longest lease that its work has been granted.
    static GRANTED: RefCell<Option<Lease>> = const { RefCell::new(None) };
}

#[derive(Clone)]
struct Lease {
    length: Duration,
    timers: Registry,
}

/// Tells the [`Finish`] that is being polled, if there is one, that its work now holds a lock.
#[inline]
pub(super) fn note_grant(registry: &Registry, length: Duration) {
    if IS_WATCHED.get() {
        let timers = registry.clone();
        GRANTED.with_borrow_mut(|granted| keep_longer(granted, Some(Lease { length, timers })));
    }
}

/// Whether the work that is being polled will run to its end.
#[inline]
pub(super) fn holds_a_lock() -> bool {
    IS_WATCHED.get() && (OUTER_HOLDS.get() || GRANTED.with_borrow(Option::is_some))
}

fn keep_longer(lease: &mut Option<Lease>, other: Option<Lease>) {
    let length = |lease: &Option<Lease>| lease.as_ref().map(|lease| lease.length);
    if length(&other) > length(lease) {
        *lease = other;
    }
}

/// Has `work` run to its end even if its caller drops it, once it has been granted any lock.
///
/// A server drops a handler when its client hangs up, perhaps with a `COMMIT` on its way. Wrapped in this,
/// the work moves to a task of its own instead, and its locks are released when it returns.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), dlock::Error> {
/// # dlock::init("memory://").await?;
/// let payment = dlock::Mutex::new("order:42").run(async |_| Ok::<_, dlock::Error>("paid"));
/// assert_eq!(dlock::finish(payment).await?, "paid");
/// # Ok(()) }
/// ```
///
/// Work that is still waiting for its first lock is simply dropped. Work that runs on keeps the locks of
/// its callers and its tracing span, but not its task-locals, and it outlives a time-out around it. It is
/// dropped after one more lease, or if there is no runtime left, and its keys then get their lock delay.
pub fn finish<F: Future + Send + 'static>(work: F) -> Finish<F> {
    Finish {
        work: Some(Box::pin(work)),
        lease: None,
        surroundings: None,
    }
}

/// The future of [`finish`].
#[must_use = "futures do nothing unless they are polled"]
pub struct Finish<F: Future + Send + 'static> {
    work: Option<Pin<Box<F>>>,
    lease: Option<Lease>,
    /// Saved when the work first waits with a lock, since a drop cannot see them.
    surroundings: Option<Surroundings>,
}

struct Surroundings {
    runtime: Option<Handle>,
    span: Span,
    /// Innermost first.
    chain: Vec<Holds>,
}

/// Collects the grants of one poll, and passes them on to an outer [`Finish`] too.
struct Watch<'a> {
    lease: &'a mut Option<Lease>,
    was_watched: bool,
    outer_held: bool,
    earlier: Option<Lease>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let granted = GRANTED.take();
        if self.was_watched {
            keep_longer(&mut self.earlier, granted.clone());
        }
        GRANTED.set(self.earlier.take());
        IS_WATCHED.set(self.was_watched);
        OUTER_HOLDS.set(self.outer_held);
        *self.lease = granted;
    }
}

impl<F: Future + Send + 'static> Future for Finish<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.get_mut();
        // Taken out, so that work that panics is not run again.
        let mut work = this.work.take().expect("polled after it finished");
        let watch = Watch {
            outer_held: OUTER_HOLDS.replace(holds_a_lock()),
            earlier: GRANTED.replace(this.lease.take()),
            lease: &mut this.lease,
            was_watched: IS_WATCHED.replace(true),
        };
        let poll = work.as_mut().poll(cx);
        drop(watch);
        if poll.is_ready() {
            (this.lease, this.surroundings) = (None, None);
            return poll;
        }
        this.work = Some(work);
        if this.lease.is_some() && this.surroundings.is_none() {
            this.surroundings = Some(Surroundings {
                runtime: Handle::try_current().ok(),
                span: Span::current(),
                chain: chain::inspect(|chain| chain.cloned().collect()),
            });
        }
        Poll::Pending
    }
}

impl<F: Future + Send + 'static> Drop for Finish<F> {
    fn drop(&mut self) {
        let (Some(lease), Some(surroundings), Some(work)) = (
            self.lease.take(),
            self.surroundings.take(),
            self.work.take(),
        ) else {
            return;
        };
        let mut work = Unfinished(Some(work.map(drop).boxed()));
        for holds in surroundings.chain {
            work = Unfinished(Some(Scope::new(holds, work).map(drop).boxed()));
        }
        let bounded = async move {
            tokio::select! {
                biased;
                () = work => {}
                true = lease.timers.sleep(lease.length) => {}
            }
        };
        if let Some(runtime) = surroundings.runtime {
            runtime.spawn(bounded.instrument(surroundings.span));
        }
    }
}

/// Work that counts as interrupted if it is dropped before its end.
struct Unfinished(Option<BoxFuture<'static, ()>>);

impl Future for Unfinished {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(work) = &mut self.0 {
            std::task::ready!(work.as_mut().poll(cx));
            self.0 = None;
        }
        Poll::Ready(())
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        interrupting(|| self.0 = None);
    }
}
