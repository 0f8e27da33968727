//! What every kind of lock has in common: its keys and its options.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::policy::{OnCancel, OnDoubt, OnLost, Policy};
use crate::backend::{Key, Owner, Profile, Terms};
use crate::client::Defaults;
use crate::registry::{Limit, Registry};
use crate::{Client, Error, MAX_KEYS, Mode, limits};

/// The metrics label of a lock that was not given one.
const UNLABELLED: &str = "unlabelled";
const DEFAULT_LOCK_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub keys: Keys,
    pub mode: Mode,
    pub client: Option<Client>,
    pub lease: Option<Duration>,
    /// `Duration::MAX` is for ever.
    pub wait: Option<Duration>,
    pub renew: bool,
    pub on_lost: OnLost,
    pub on_doubt: OnDoubt,
    pub on_cancel: Option<OnCancel>,
    pub label: &'static str,
    /// Behind a pointer, as are several keys, so that a request is small enough to move cheaply.
    rare: Option<Arc<RareOptions>>,
}

/// The options that most locks do not set.
#[derive(Clone, Debug)]
pub(super) struct RareOptions {
    pub max_hold: Option<Duration>,
    pub min_hold: Duration,
    pub lock_delay: Option<Duration>,
    pub note: Option<Arc<str>>,
    pub leader_value: Option<Arc<str>>,
    pub once: bool,
    pub replaces: Option<Owner>,
}

static NO_RARE_OPTIONS: RareOptions = RareOptions {
    max_hold: None,
    min_hold: Duration::ZERO,
    lock_delay: None,
    note: None,
    leader_value: None,
    once: false,
    replaces: None,
};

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
            on_lost: OnLost::Cancel,
            on_doubt: OnDoubt::Pause,
            on_cancel: None,
            label: UNLABELLED,
            rare: None,
        }
    }

    #[inline]
    pub fn rare(&self) -> &RareOptions {
        self.rare.as_deref().unwrap_or(&NO_RARE_OPTIONS)
    }

    pub fn rare_mut(&mut self) -> &mut RareOptions {
        Arc::make_mut(
            self.rare
                .get_or_insert_with(|| NO_RARE_OPTIONS.clone().into()),
        )
    }

    pub fn client(&self) -> Result<Client, Error> {
        self.client.clone().map_or_else(Client::global, Ok)
    }

    #[inline]
    pub fn registry(&self) -> Result<(Registry, Defaults), Error> {
        Client::parts_of(self.client.as_ref())
    }

    #[inline]
    pub fn wait(&self, default: Duration) -> Duration {
        // A duplicate that waited out a minimum hold would only run later.
        let default = match self.rare().min_hold.is_zero() {
            true => default,
            false => Duration::ZERO,
        };
        self.wait.unwrap_or(default)
    }

    /// The earlier of `max_hold` and the end of a fixed lease.
    #[inline]
    pub fn limit(&self, lease: Duration) -> Option<Limit> {
        match self.rare().max_hold {
            Some(span) if self.renew || span < lease => Some(Limit::MaxHold(span)),
            _ => (!self.renew).then_some(Limit::FixedLease(lease)),
        }
    }

    #[inline]
    pub fn policy(&self, lease: Duration) -> Policy {
        let asked = self.rare().lock_delay;
        let is_delayed = match self.on_cancel {
            Some(on_cancel) => on_cancel == OnCancel::Delay,
            None => self.mode != Mode::Shared || asked.is_some(),
        };
        let delay = asked.unwrap_or(DEFAULT_LOCK_DELAY.min(lease));
        let delay = if is_delayed { delay } else { Duration::ZERO };
        Policy::new(self.on_lost, self.on_doubt, delay)
    }

    /// Checks the options. Errors name `key`.
    #[inline(always)]
    pub fn terms(
        &self,
        key: &str,
        default_lease: Duration,
        store: &Profile,
    ) -> Result<Terms, Error> {
        let lease = self.lease.unwrap_or(default_lease);
        limits::check_lease(Some(key), lease)?;
        if self.mode == (Mode::Counted { permits: 0 }) {
            return Err(Error::config(
                Some(key),
                "a semaphore needs at least 1 permit",
            ));
        }
        let mut terms = Terms::new(self.mode, lease);
        // A fixed lease must not run down while later keys are awaited, so a limit ends it instead.
        terms.renew = self.renew || self.keys.as_slice().len() > 1;
        if let Some(rare) = &self.rare {
            rare.check(key, store)?;
            terms.min_hold = rare.min_hold;
            terms.value = rare.leader_value.clone();
            terms.note = rare.note.clone();
            terms.once = rare.once;
            terms.replaces = rare.replaces;
        }
        Ok(terms)
    }
}

impl RareOptions {
    fn check(&self, key: &str, store: &Profile) -> Result<(), Error> {
        limits::check_min_hold(key, self.min_hold)?;
        limits::check_lock_delay(key, self.lock_delay.unwrap_or_default())?;
        limits::check_value(key, self.leader_value.as_deref().unwrap_or_default())?;
        limits::check_note(key, self.note.as_deref().unwrap_or_default())?;
        if self.max_hold == Some(Duration::ZERO) {
            return Err(Error::config(
                Some(key),
                "max_hold must be longer than zero",
            ));
        }
        if self.once {
            check_keeps_values(key, store)?;
        }
        if self.replaces.is_some() {
            check_hands_over(key, store)?;
        }
        Ok(())
    }
}

pub(super) fn check_keeps_values(key: &str, store: &Profile) -> Result<(), Error> {
    let refusal = || Error::unsupported(key, "this store cannot keep a result");
    store.keeps_values.then_some(()).ok_or_else(refusal)
}

pub(super) fn check_hands_over(key: &str, store: &Profile) -> Result<(), Error> {
    let refusal = || Error::unsupported(key, "this store cannot hand a lock over");
    store.hands_over.then_some(()).ok_or_else(refusal)
}
