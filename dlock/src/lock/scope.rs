//! Running a body as the holder.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use pin_project::{pin_project, pinned_drop};

use super::chain;
use super::holds::{Holds, interrupting};
use super::key_holds::KeyHolds;
use super::policy::Policy;
use crate::{Error, LossReason};

/// How a body ended.
pub(super) enum Ending<T> {
    /// It finished, and the hold was valid throughout.
    Held(T),
    /// It finished, but the hold had been lost by then.
    Lapsed(T, Error),
    /// It was dropped unfinished, or never started.
    Stopped(Error),
}

impl<T> Ending<T> {
    #[inline]
    fn of(output: T, holds: &Holds) -> Self {
        match holds.check(holds.now()) {
            Ok(()) => Self::Held(output),
            Err(error) => Self::Lapsed(output, error),
        }
    }

    #[inline]
    pub fn if_held(self) -> Result<T, Error> {
        match self {
            Self::Held(output) => Ok(output),
            Self::Lapsed(_, error) | Self::Stopped(error) => Err(error),
        }
    }
}

impl<T, E> Ending<Result<T, E>> {
    /// A body's own error says more than the loss that came with it.
    #[inline]
    pub fn keeping_own_error(self) -> Result<Result<T, E>, Error> {
        match self {
            Self::Lapsed(Err(own), _) => Ok(Err(own)),
            other => other.if_held(),
        }
    }
}

/// Runs synchronous code as the holder. It starts only once the hold is confirmed, and cannot be stopped.
pub(super) fn run_blocking<T>(mut holds: Holds, body: impl FnOnce() -> T) -> Ending<T> {
    let may_start = match holds.policy.pauses_in_doubt() {
        true => super::block_on(holds.confirmed()),
        false => holds.check(holds.now()),
    };
    if let Err(error) = may_start {
        return Ending::Stopped(error);
    }
    let mut running = Running::start(&mut holds);
    let output = chain::enter(running.holds(), body);
    Ending::of(output, running.holds())
}

/// Counts a blocking body among those of its holds, even through a panic.
struct Running<'a>(&'a mut Holds);

impl<'a> Running<'a> {
    fn start(holds: &'a mut Holds) -> Self {
        holds.body_started();
        Self(holds)
    }

    fn holds(&mut self) -> &mut Holds {
        self.0
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.body_ended();
    }
}

/// It is written by hand because an `async fn` would hold the body twice, at each level of nesting.
#[pin_project(PinnedDrop)]
pub(super) struct Scope<F> {
    #[pin]
    body: Option<F>,
    holds: Holds,
    /// Wakes the task on loss. Made when the body first waits.
    loss: Option<BoxFuture<'static, LossReason>>,
    /// The end of a pause in doubt.
    confirmation: Option<BoxFuture<'static, Result<(), Error>>>,
    has_started: bool,
}

impl<F: Future> Scope<F> {
    #[inline]
    pub fn new(holds: Holds, body: F) -> Self {
        Self {
            body: Some(body),
            holds,
            loss: None,
            confirmation: None,
            has_started: false,
        }
    }

    /// Ready once the body may be polled.
    #[inline]
    fn poll_permission(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let this = self.project();
        let policy = this.holds.policy;
        if *this.has_started && !policy.stops_on_loss() {
            return Poll::Ready(Ok(()));
        }
        loop {
            if let Some(confirmation) = this.confirmation {
                ready!(confirmation.as_mut().poll(cx))?;
                *this.confirmation = None;
            }
            let now = this.holds.now();
            this.holds.check(now)?;
            if !policy.pauses_in_doubt() || this.holds.in_doubt(now).is_none() {
                return Poll::Ready(Ok(()));
            }
            // Whether the body was interrupted is for the scope's own holds to say.
            let mut holds = this.holds.clone();
            holds.policy = Policy::default();
            *this.confirmation = Some(Box::pin(async move { holds.confirmed().await }));
        }
    }

    #[inline]
    fn poll_body(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Ending<F::Output>> {
        if let Err(error) = ready!(self.as_mut().poll_permission(cx)) {
            return Poll::Ready(Ending::Stopped(error));
        }
        let this = self.project();
        let body = this
            .body
            .as_pin_mut()
            .expect("a scope was polled after it finished");
        let policy = this.holds.policy;
        if !std::mem::replace(this.has_started, true) {
            this.holds.body_started();
        }
        if let Poll::Ready(output) = chain::enter(this.holds, || body.poll(cx)) {
            return Poll::Ready(Ending::of(output, this.holds));
        }
        if policy.stops_on_loss() {
            let loss = this.loss.get_or_insert_with(|| Box::pin(this.holds.lost()));
            if loss.as_mut().poll(cx).is_ready()
                && let Err(error) = this.holds.check(this.holds.now())
            {
                return Poll::Ready(Ending::Stopped(error));
            }
        }
        Poll::Pending
    }
}

impl<F> Scope<F> {
    /// Drops the body, and only then lets the keys go.
    #[inline]
    fn end(self: Pin<&mut Self>, has_finished: bool) {
        let mut this = self.project();
        (*this.loss, *this.confirmation) = (None, None);
        let has_started = std::mem::take(this.has_started);
        if has_started && !has_finished {
            interrupting(|| this.body.set(None));
            this.holds.interrupt();
        }
        this.body.set(None);
        if has_started {
            this.holds.body_ended();
        }
        this.holds.keys = KeyHolds::default();
    }
}

impl<F: Future> Future for Scope<F> {
    type Output = Ending<F::Output>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let ending = ready!(self.as_mut().poll_body(cx));
        self.end(!matches!(ending, Ending::Stopped(_)));
        Poll::Ready(ending)
    }
}

#[pinned_drop]
impl<F> PinnedDrop for Scope<F> {
    fn drop(self: Pin<&mut Self>) {
        self.end(false);
    }
}
