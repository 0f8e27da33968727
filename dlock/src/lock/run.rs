//! The ways to use a request: for a guard or around a body, waiting or trying, async or blocking.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use super::request::Request;
use super::scope::{Scope, run_blocking};
use super::{Guard, block_on};
use crate::Error;

/// What the attribute calls. Unlike `run`, it copies neither the lock nor its guard.
pub trait RunBody {
    /// Runs the future that `body` makes as the holder. An `RwLock` is taken for reading.
    fn run_body<B, F, T, E>(self, body: B) -> impl Future<Output = Result<T, E>>
    where
        B: FnOnce(&Guard) -> F,
        F: Future<Output = Result<T, E>>,
        E: From<Error>;
}

#[allow(
    clippy::manual_async_fn,
    reason = "an `async fn` holds its arguments twice"
)]
impl Request {
    #[inline]
    pub fn lock(self) -> impl Future<Output = Result<Guard, Error>> {
        async move { self.acquire().await.map(Guard::new) }
    }

    pub fn try_lock(mut self) -> impl Future<Output = Result<Option<Guard>, Error>> {
        self.wait = Some(Duration::ZERO);
        async move { unless_busy(self.acquire().await.map(Guard::new)) }
    }

    pub fn blocking_lock(self) -> Result<Guard, Error> {
        let (registry, _) = self.registry()?;
        let mut lock = pin!(self.lock());
        block_on(poll_fn(|context| {
            let poll = lock.as_mut().poll(context);
            registry.prepare_to_block();
            poll
        }))
    }

    #[inline]
    pub fn run<F, T, E>(self, body: impl FnOnce(&Guard) -> F) -> impl Future<Output = Result<T, E>>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        async move {
            let scope = scope_of(Guard::new(self.acquire().await?), body);
            scope.await.keeping_own_error()?
        }
    }

    pub fn try_run<F, T, E>(
        self,
        body: impl FnOnce(&Guard) -> F,
    ) -> impl Future<Output = Result<Option<T>, E>>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        async move {
            let Some(guard) = self.try_lock().await? else {
                return Ok(None);
            };
            let scope = scope_of(guard, body);
            scope.await.keeping_own_error()?.map(Some)
        }
    }

    pub fn blocking_run<T, E: From<Error>>(
        self,
        body: impl FnOnce(Guard) -> Result<T, E>,
    ) -> Result<T, E> {
        let guard = self.blocking_lock()?;
        let for_body = guard.for_body();
        run_blocking(guard.into_holds(), || body(for_body)).keeping_own_error()?
    }
}

#[inline]
pub(super) fn scope_of<F: Future>(guard: Guard, body: impl FnOnce(&Guard) -> F) -> Scope<F> {
    let body = body(&guard);
    Scope::new(guard.into_holds(), body)
}

pub(super) fn unless_busy<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.is_busy() => Ok(None),
        other => other.map(Some),
    }
}
