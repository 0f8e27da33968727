//! The steps from a request to its holds: re-entry or a claim for each key, and then its limits.

use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::holds::Holds;
use super::key_hold::KeyHold;
use super::key_holds::KeyHolds;
use super::policy::Policy;
use super::request::Request;
use super::{chain, finish};
use crate::backend::Key;
use crate::clock::Moment;
use crate::registry::{Ask, Claimed, Deadline, Limit, Registry};
use crate::{Error, Mode, limits};

/// A multi-lock that has spent this long on its keys one by one asks for the rest together.
const SLOW: Duration = Duration::from_millis(100);
/// With fewer keys left, that would save little.
const MANY_KEYS: usize = 8;
/// How long it keeps keys out of order while none is granted. That doubles each time, up to the second.
const PATIENCE: [Duration; 2] = [Duration::from_millis(400), Duration::from_secs(2)];

/// How long a call waits for the store to extend its grant to a minimum hold. It is well under a grace
/// period, so that the body does start, and is not paused, if the reply is lost.
const EXTENSION_WAIT: Duration = Duration::from_millis(500);

/// One call's attempt to take its keys.
struct Acquisition<'a> {
    registry: &'a Registry,
    ask: Ask,
    policy: Policy,
    limit: Option<Limit>,
}

impl Request {
    /// Takes every key, for a request that does not ask for a kept value.
    #[inline]
    pub fn acquire(&self) -> impl Future<Output = Result<Holds, Error>> {
        let done = |_| unreachable!("only a request for a kept value is given one");
        self.take_keys(identity, done)
    }

    /// Takes the key, unless it has a kept value.
    #[cfg(feature = "once")]
    pub fn claim(&self) -> impl Future<Output = Result<Claimed<Holds>, Error>> {
        self.take_keys(Claimed::Held, Claimed::Done)
    }

    /// The holds have been checked in the poll that returns them. `held` and `done` shape the result here,
    /// since a future that only passed it on would slow a re-entry down.
    async fn take_keys<T>(
        &self,
        held: impl FnOnce(Holds) -> T,
        done: impl FnOnce(Arc<str>) -> T,
    ) -> Result<T, Error> {
        let keys = self.keys.as_slice();
        limits::check_keys(keys)?;
        let Some(first_key) = keys.first() else {
            return Ok(held(Holds::default()));
        };
        let (registry, defaults) = self.registry()?;
        let terms = self.terms(first_key, defaults.lease, registry.profile())?;
        let (lease, wait) = (terms.lease, self.wait(defaults.wait));
        // Read again after each wait, and only then.
        let mut now = registry.now();
        let limit = self.limit(lease);
        let call = Acquisition {
            registry: &registry,
            policy: self.policy(lease),
            limit,
            ask: Ask {
                terms,
                label: self.label,
                wait_until: (!wait.is_zero()).then(|| now + wait),
                // A multi-lock's limit counts from its last key.
                unclaimed_limit: match keys.len() {
                    1 => self.rare().max_hold.map(Limit::MaxHold),
                    _ => limit.map(|limit| limit.longer_by(wait.min(lease))),
                },
                is_nested: chain::inspect(|chain| chain.next().is_some()) || finish::holds_a_lock(),
            },
        };
        let mut may_retry = true;
        loop {
            let keys = match keys {
                [key] => {
                    let reentered = call.try_reenter(key, now)?;
                    KeyHolds::One(match reentered {
                        Some(hold) => hold,
                        None => match call.wait_for(key, &mut now).await? {
                            Claimed::Held(hold) => hold,
                            Claimed::Done(value) => return Ok(done(value)),
                        },
                    })
                }
                _ => Box::pin(call.take_in_order(keys, &mut now)).await?,
            };
            // No work has started, so there is nothing to delay the keys for yet.
            let mut holds = Holds {
                keys,
                policy: Policy::default(),
            };
            if !call.ask.terms.min_hold.is_zero() && holds.check(now).is_ok() {
                Box::pin(call.store_min_hold(&holds, &mut now)).await;
            }
            // A key can lapse while a later one is awaited, or before a stalled task is polled.
            let Err(lost) = holds.check(now) else {
                call.start_limits(&holds, now);
                holds.policy = call.policy;
                finish::note_grant(&registry, lease);
                return Ok(held(holds));
            };
            if !may_retry {
                return Err(lost);
            }
            may_retry = call.ask.wait_until.is_some_and(|until| now < until);
        }
    }
}

impl Acquisition<'_> {
    /// Re-enters a hold of the call chain, if it has one and that needs no waiting.
    #[inline(always)]
    fn try_reenter(&self, key: &Key, now: Moment) -> Result<Option<Arc<KeyHold>>, Error> {
        let Some(parent) = chain::find(self.registry, key) else {
            return Ok(None);
        };
        self.check_reentry(&parent)?;
        let mode = self.ask.terms.mode;
        let turn = parent.try_turn(mode, now)?;
        Ok(turn.map(|turn| KeyHold::reentered(parent, turn, mode, self.deadline(now))))
    }

    /// Follows a [`try_reenter`](Self::try_reenter) that gave nothing.
    async fn wait_for(&self, key: &Key, now: &mut Moment) -> Result<Claimed<Arc<KeyHold>>, Error> {
        match chain::find(self.registry, key) {
            None => self.claim(key, now).await,
            Some(parent) => Box::pin(self.wait_to_reenter(key, parent, now)).await,
        }
    }

    #[inline]
    async fn claim(&self, key: &Key, now: &mut Moment) -> Result<Claimed<Arc<KeyHold>>, Error> {
        Ok(match self.registry.claim(key, &self.ask, now).await? {
            Claimed::Held(claim) => Claimed::Held(KeyHold::granted(claim)),
            Claimed::Done(value) => Claimed::Done(value),
        })
    }

    /// Inside a permit, a call takes whichever comes first: its turn with that permit, or a free one.
    async fn wait_to_reenter(
        &self,
        key: &Key,
        parent: Arc<KeyHold>,
        now: &mut Moment,
    ) -> Result<Claimed<Arc<KeyHold>>, Error> {
        let (mode, wait_until) = (self.ask.terms.mode, self.ask.wait_until);
        let has_permit = matches!(parent.status().mode, Mode::Counted { .. });
        let turn_until = match has_permit {
            true => Moment::NEVER,
            false => wait_until.unwrap_or(Moment::ZERO),
        };
        let turn = tokio::select! {
            biased;
            turn = parent.wait_for_turn(mode, turn_until) => turn?,
            claimed = self.claim(key, now), if has_permit => return claimed,
        };
        *now = self.registry.now();
        let hold = KeyHold::reentered(parent, turn, mode, self.deadline(*now));
        Ok(Claimed::Held(hold))
    }

    /// Refuses an option that would have no effect on a key that the call chain already holds.
    #[inline]
    fn check_reentry(&self, parent: &KeyHold) -> Result<(), Error> {
        let (key, terms) = (&parent.status().key, &self.ask.terms);
        let outer = |is_stricter: fn(Policy) -> bool| {
            chain::inspect(|chain| {
                let mut outer = chain.filter(|holds| holds.get(key).is_some());
                outer.any(|holds| is_stricter(holds.policy))
            })
        };
        let option = if terms.once || terms.replaces.is_some() {
            let message = "this call chain holds it, so it cannot be run once or resumed here";
            return Err(Error::unsupported(key, message));
        } else if !terms.min_hold.is_zero() {
            "min_hold"
        } else if !self.policy.stops_on_loss() && outer(Policy::stops_on_loss) {
            "on_lost"
        } else if !self.policy.pauses_in_doubt() && outer(Policy::pauses_in_doubt) {
            "on_doubt"
        } else {
            return Ok(());
        };
        let message = format!(
            "this call re-enters a hold of its callers, on which its {option} would have no effect; \
             set that on the outermost lock of this key, or use another key"
        );
        Err(Error::unsupported(key, message))
    }

    /// Takes keys in byte order, so that two multi-locks never wait for each other for good.
    async fn take_in_order(&self, keys: &[Key], now: &mut Moment) -> Result<KeyHolds, Error> {
        let (mut holds, slow_at) = (Vec::with_capacity(keys.len()), *now + SLOW);
        let [mut patience, most_patience] = PATIENCE;
        while let Some(key) = keys.get(holds.len()) {
            holds.push(self.take_one(key, now).await?);
            let rest = &keys[holds.len()..];
            // Tries keep to the order, so that one of two that overlap succeeds.
            let waits = self.ask.wait_until.is_some();
            if *now >= slow_at && waits && rest.len() >= MANY_KEYS {
                holds.extend(self.take_together(rest, patience).await?);
                patience = most_patience.min(2 * patience);
                *now = self.registry.now();
            }
        }
        Ok(KeyHolds::Several(holds.into()))
    }

    /// Waits for all of `keys` at once, which takes as long as the slowest and not as long as them all.
    ///
    /// Holding a key while waiting for an earlier one can deadlock. So once nothing has been granted for
    /// `patience`, it keeps only the keys before the first that it lacks.
    async fn take_together(
        &self,
        keys: &[Key],
        patience: Duration,
    ) -> Result<Vec<Arc<KeyHold>>, Error> {
        let mut granted = vec![None; keys.len()];
        let take = |index: usize| async move {
            (
                index,
                self.take_one(&keys[index], &mut self.registry.now()).await,
            )
        };
        let mut asking: FuturesUnordered<_> = (0..keys.len()).map(take).collect();
        loop {
            tokio::select! {
                biased;
                Some((index, hold)) = asking.next() => granted[index] = Some(hold?),
                _ = self.registry.sleep(patience) => break,
            }
            if asking.is_empty() {
                break;
            }
        }
        Ok(granted.into_iter().map_while(|hold| hold).collect())
    }

    async fn take_one(&self, key: &Key, now: &mut Moment) -> Result<Arc<KeyHold>, Error> {
        if let Some(hold) = self.try_reenter(key, *now)? {
            return Ok(hold);
        }
        match self.wait_for(key, now).await? {
            Claimed::Held(hold) => Ok(hold),
            Claimed::Done(_) => unreachable!("a request for a kept value has one key"),
        }
    }

    /// A grant lasts one lease, so that one whose reply is lost costs no more. This extends it.
    ///
    /// If that fails or is slow it is retried, and the work starts meanwhile: the store may have the minimum already.
    async fn store_min_hold(&self, holds: &Holds, now: &mut Moment) {
        let keep_until = *now + self.ask.terms.min_hold;
        let claims = holds.keys.iter().map(|hold| hold.claim());
        let wait_left = self.ask.wait_until.unwrap_or(Moment::NEVER) - *now;
        tokio::select! {
            biased;
            _ = join_all(claims.map(|claim| claim.extend(keep_until))) => {}
            _ = self.registry.sleep(wait_left.clamp(SLOW, EXTENSION_WAIT)) => {}
        }
        *now = self.registry.now();
    }

    #[inline]
    fn start_limits(&self, holds: &Holds, now: Moment) {
        let has_min_hold = !self.ask.terms.min_hold.is_zero();
        if self.limit.is_none() && !has_min_hold {
            return;
        }
        for claim in holds.keys.iter().filter_map(|hold| hold.own_claim()) {
            claim.set_limit(self.deadline(now), now);
            if has_min_hold {
                claim.start_min_hold();
            }
        }
    }

    #[inline]
    fn deadline(&self, start: Moment) -> Deadline {
        self.limit
            .map_or(Deadline::NEVER, |limit| limit.from(start))
    }
}
