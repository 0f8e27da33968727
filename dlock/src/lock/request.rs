//! What every kind of lock has in common: its keys and options, and the steps from them to a guard.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::guard::Levels;
use super::level::Level;
use super::scope::{Scope, Start};
use super::{Guard, OnLost, chain};
use crate::backend::{Key, Terms};
use crate::clock::Moment;
use crate::registry::Deadline;
use crate::{Client, Error, MAX_KEYS, Mode, limits};

/// The metrics label of a lock that was not given one.
const UNLABELLED: &str = "unlabelled";

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub keys: Keys,
    pub mode: Mode,
    pub client: Option<Client>,
    pub lease: Option<Duration>,
    /// `Duration::MAX` is for ever.
    pub wait: Option<Duration>,
    pub renew: bool,
    pub max_hold: Option<Duration>,
    pub min_hold: Duration,
    pub on_lost: OnLost,
    pub label: &'static str,
    /// Behind a thin pointer, as are several keys, so that a request is small enough to move cheaply.
    pub value: Option<Arc<String>>,
}

#[derive(Clone, Debug)]
pub(super) enum Keys {
    One(Key),
    /// In byte order, without repeats.
    Several(Arc<Vec<Key>>),
}

impl Keys {
    pub fn one(key: impl AsRef<str>) -> Self {
        Self::One(key.as_ref().into())
    }

    pub fn several(keys: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut sorted = BTreeSet::<Key>::new();
        for key in keys {
            sorted.insert(key.as_ref().into());
            // One too many is enough for the error.
            if sorted.len() > MAX_KEYS {
                break;
            }
        }
        Self::Several(Arc::new(sorted.into_iter().collect()))
    }

    pub fn as_slice(&self) -> &[Key] {
        match self {
            Self::One(key) => std::slice::from_ref(key),
            Self::Several(keys) => keys,
        }
    }
}

#[allow(
    clippy::manual_async_fn,
    reason = "an `async fn` holds its arguments twice"
)]
impl Request {
    #[inline]
    pub fn new(keys: Keys, mode: Mode) -> Self {
        Self {
            keys,
            mode,
            client: None,
            lease: None,
            wait: None,
            renew: true,
            max_hold: None,
            min_hold: Duration::ZERO,
            on_lost: OnLost::Cancel,
            label: UNLABELLED,
            value: None,
        }
    }

    pub fn client(&self) -> Result<&Client, Error> {
        match &self.client {
            Some(client) => Ok(client),
            None => crate::client::global(),
        }
    }

    #[inline]
    pub fn lock(self) -> impl Future<Output = Result<Guard, Error>> {
        async move { self.acquire().await }
    }

    pub fn try_lock(mut self) -> impl Future<Output = Result<Option<Guard>, Error>> {
        self.wait = Some(Duration::ZERO);
        async move { unless_busy(self.acquire().await) }
    }

    pub fn blocking_lock(self) -> Result<Guard, Error> {
        // Tokio's budget would otherwise ask this thread's runtime, which is blocked, for a wake-up.
        pollster::block_on(tokio::task::unconstrained(self.acquire()))
    }

    #[inline]
    pub fn run<F, T, E>(
        self,
        start: Start,
        body: impl FnOnce(&Guard) -> F,
    ) -> impl Future<Output = Result<T, E>>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        async move {
            let guard = self.acquire().await?;
            let ending = Scope::owning(guard, self.on_lost, start, body).await;
            ending.keeping_own_error()?
        }
    }

    pub fn try_run<F, T, E>(
        mut self,
        body: impl FnOnce(&Guard) -> F,
    ) -> impl Future<Output = Result<Option<T>, E>>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.wait = Some(Duration::ZERO);
        async move {
            let Some(guard) = unless_busy(self.acquire().await)? else {
                return Ok(None);
            };
            let ending = Scope::owning(guard, self.on_lost, Start::Check, body).await;
            ending.keeping_own_error()?.map(Some)
        }
    }

    /// Takes the keys in byte order, so that two callers never wait for each other.
    ///
    /// The guard has been checked in the poll that returns it.
    pub async fn acquire(&self) -> Result<Guard, Error> {
        let keys = self.keys.as_slice();
        limits::check_keys(keys)?;
        let client = self.client()?;
        let terms = self.terms(client)?;
        let registry = client.registry();
        // Read again after each wait, and only then.
        let mut now = Moment::now();
        let wait_until = now + self.wait(client);
        let mut may_retry = true;
        loop {
            let mut levels = Levels::new();
            for key in keys {
                levels.push(match chain::find(registry, key) {
                    Some(parent) => {
                        if !parent.try_reenter(self.mode, now)? {
                            Box::pin(parent.wait_for_turn(wait_until)).await?;
                            now = Moment::now();
                        }
                        Level::reentered(parent)
                    }
                    None => {
                        let claim = registry.claim(key, &terms, self.label, wait_until, &mut now);
                        Level::granted(claim.await?)
                    }
                });
            }
            let guard = Guard::new(levels);
            // A key can lapse while a later one is awaited, or before a stalled task is polled.
            let Err(lost) = guard.check_at(now) else {
                self.start_limits(&guard, terms.lease, now);
                return Ok(guard);
            };
            if !may_retry {
                return Err(lost);
            }
            may_retry = now < wait_until;
        }
    }

    fn wait(&self, client: &Client) -> Duration {
        // A duplicate that waited out a minimum hold would only run later.
        let default = match self.min_hold.is_zero() {
            true => client.defaults().wait,
            false => Duration::ZERO,
        };
        self.wait.unwrap_or(default)
    }

    #[inline]
    fn terms(&self, client: &Client) -> Result<Terms, Error> {
        let keys = self.keys.as_slice();
        let key = &*keys[0];
        let lease = self.lease.unwrap_or(client.defaults().lease);
        limits::check_lease(Some(key), lease)?;
        limits::check_min_hold(key, self.min_hold)?;
        if let Some(value) = &self.value {
            limits::check_value(key, value)?;
        }
        if self.mode == (Mode::Counted { permits: 0 }) {
            return Err(Error::config(
                Some(key),
                "a semaphore needs at least 1 permit",
            ));
        }
        if self.max_hold == Some(Duration::ZERO) {
            return Err(Error::config(
                Some(key),
                "max_hold must be longer than zero",
            ));
        }
        Ok(Terms {
            // A fixed lease must not run down while later keys are awaited, so `start_limits` ends it.
            renew: self.renew || keys.len() > 1,
            min_hold: self.min_hold,
            value: self.value.as_deref().map(|value| value.as_str().into()),
            ..Terms::new(self.mode, lease)
        })
    }

    #[inline]
    fn start_limits(&self, guard: &Guard, lease: Duration, now: Moment) {
        if self.renew && self.max_hold.is_none() && self.min_hold.is_zero() {
            return;
        }
        let max_hold = self.max_hold.map(|span| Deadline::max_hold(now + span));
        let fixed_lease = (!self.renew).then(|| Deadline::expiry(now + lease));
        let limit = max_hold.into_iter().chain(fixed_lease).min();
        for claim in guard.own_claims() {
            claim.limit(limit.unwrap_or(Deadline::NEVER));
        }
    }
}

fn unless_busy(outcome: Result<Guard, Error>) -> Result<Option<Guard>, Error> {
    match outcome {
        Err(error) if error.is_busy() => Ok(None),
        other => other.map(Some),
    }
}
