//! One key of the memory store: its holds and its queue.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::SPARE_FENCES;
use crate::backend::{
    Acquire, Acquired, Context, Grant, Owner, Release, Released, Renewal, Renewed, StoreError,
    Terms,
};
use crate::clock::Moment;
use crate::{Holder, LockInfo, Mode};

/// The longest that a waiter goes without asking again.
const POLL: Duration = Duration::from_secs(1);
/// How long a place in the queue outlives its owner's last request.
const PLACE_LIFETIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Lock {
    holds: BTreeMap<Owner, Hold>,
    /// No hold expires sooner, so most operations need not look at them all.
    next_expiry: Option<Moment>,
    queue: VecDeque<Place>,
}

struct Hold {
    client: Context,
    terms: Arc<Terms>,
    fence: u64,
    since: Moment,
    expires: Moment,
    /// It stands only for the rest of a minimum hold.
    released: bool,
}

struct Place {
    owner: Owner,
    client: Context,
    mode: Mode,
    expires: Moment,
}

impl Lock {
    pub fn is_empty(&self) -> bool {
        self.holds.is_empty() && self.queue.is_empty()
    }

    pub fn expire(&mut self, now: Moment) {
        if self.next_expiry.is_some_and(|expiry| expiry <= now) {
            self.holds.retain(|_, hold| hold.expires > now);
            self.next_expiry = self.holds.values().map(|hold| hold.expires).min();
        }
        self.queue.retain(|place| place.expires > now);
    }

    pub fn acquire(
        &mut self,
        acquire: &Acquire,
        client: &Context,
        fence: u64,
        now: Moment,
    ) -> Result<Acquired, StoreError> {
        let Acquire { owner, terms, .. } = acquire;
        if let (Mode::Counted { permits }, Some(Mode::Counted { permits: held })) =
            (terms.mode, self.held_as())
            && permits != held
        {
            let message = format!("it is held with {held} permits, not {permits}");
            return Err(StoreError::config(message));
        }
        let position = self.queue.iter().position(|place| place.owner == *owner);
        let holds_it = self.holds.get(owner).is_some_and(|hold| !hold.released);
        if holds_it || self.admits(terms.mode, position.unwrap_or(self.queue.len())) {
            self.queue.retain(|place| place.owner != *owner);
            let hold = Hold {
                client: client.clone(),
                terms: terms.clone(),
                fence,
                since: now,
                expires: now + terms.lease.max(terms.min_hold),
                released: false,
            };
            self.expect_expiry(hold.expires);
            self.holds.insert(*owner, hold);
            return Ok(Acquired::Granted(
                Grant::new(fence, terms.lease).with_spare_fences(SPARE_FENCES),
            ));
        }

        let expires = now + PLACE_LIFETIME;
        match position {
            Some(position) => self.queue[position].expires = expires,
            None if acquire.wait => self.queue.push_back(Place {
                owner: *owner,
                client: client.clone(),
                mode: terms.mode,
                expires,
            }),
            None => {}
        }
        let holder = self.holds.values().next();
        Ok(Acquired::busy(
            holder.map(|hold| hold.client.process().clone()),
            self.next_expiry.map_or(POLL, |at| POLL.min(at - now)),
        ))
    }

    pub fn renew(&mut self, renewal: &Renewal, now: Moment) -> Renewed {
        match self.holds.get_mut(&renewal.owner) {
            Some(hold) if !hold.released => {
                let valid_for = hold.terms.lease;
                if hold.terms.renew {
                    hold.expires = hold.expires.max(now + valid_for.max(renewal.keep));
                }
                Renewed::held(valid_for, None)
            }
            _ => Renewed::Gone,
        }
    }

    pub fn release(&mut self, release: &Release, now: Moment) -> Released {
        self.queue.retain(|place| place.owner != release.owner);
        let hold = self.holds.get_mut(&release.owner);
        let Some(hold) = hold.filter(|hold| !hold.released) else {
            return Released::Absent;
        };
        if release.keep.is_zero() {
            self.holds.remove(&release.owner);
        } else {
            hold.released = true;
            hold.expires = now + release.keep;
            self.expect_expiry(now + release.keep);
        }
        Released::Freed
    }

    pub fn evict(&mut self) -> Vec<(Owner, Context)> {
        let holds = std::mem::take(&mut self.holds).into_iter();
        holds.map(|(owner, hold)| (owner, hold.client)).collect()
    }

    /// The clients of the waiters that would be granted the key now.
    pub fn admissible(&self) -> impl Iterator<Item = Context> {
        let places = self.queue.iter().enumerate();
        places
            .take_while(|(ahead, place)| self.admits(place.mode, *ahead))
            .map(|(_, place)| place.client.clone())
    }

    pub fn describe(&self, key: &str, now: Moment) -> LockInfo {
        let holders = self.holds.values().map(|hold| Holder {
            mode: hold.terms.mode,
            process: Some(hold.client.process().clone()),
            fence: Some(hold.fence),
            age: Some(now - hold.since),
            lease_left: Some(hold.expires - now),
            value: hold.terms.value.as_deref().map(Into::into),
            ..Holder::default()
        });
        LockInfo {
            key: key.into(),
            holders: holders.collect(),
            waiters: self.queue.len(),
        }
    }

    /// Whether there is room in `mode` beside the holders and the first `ahead` waiters.
    fn admits(&self, mode: Mode, ahead: usize) -> bool {
        let room = match mode {
            Mode::Exclusive => 1,
            Mode::Shared => usize::MAX,
            Mode::Counted { permits } => permits as usize,
        };
        self.holds.len() + ahead < room
            && self.held_as().is_none_or(|held| held == mode)
            && self.queue.range(..ahead).all(|place| place.mode == mode)
    }

    fn held_as(&self) -> Option<Mode> {
        self.holds.values().next().map(|hold| hold.terms.mode)
    }

    fn expect_expiry(&mut self, at: Moment) {
        self.next_expiry = Some(self.next_expiry.map_or(at, |other| other.min(at)));
    }
}
