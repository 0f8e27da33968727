//! Renewing and releasing.

use std::time::Duration;

use super::contenders::ContenderStage;
use super::entry::Entry;
use super::record::Record;
use super::sessions::SharedSession;
use super::store::{Action, Applied, Removal, whole_seconds};
use super::{Queues, Result};
use crate::HoldState;
use crate::backend::{
    KeepAs, Owner, Release, Released, Renewal, Renewed, StoreError, StoreErrorKind,
};
use crate::clock::Moment;

impl Queues {
    /// The session of an owner that may still hold its key.
    pub(super) fn plan_renewal(&self, renewal: &Renewal) -> Option<SharedSession> {
        self.contenders.with(renewal.owner, |contender| {
            let alive = contender.pinned_until.is_some() || !contender.session.is_over();
            (alive && contender.holds()).then(|| contender.session.clone())
        })?
    }

    pub(super) async fn renewed(
        &self,
        session: &SharedSession,
        renewal: &Renewal,
        applied: Result<&Applied, &StoreError>,
        start: Moment,
    ) -> Result<Renewed> {
        let Renewal {
            key,
            owner,
            terms,
            keep,
        } = renewal;
        let applied = applied.map_err(Clone::clone)?;
        if !applied.found.contains(owner) {
            return Ok(Renewed::Gone);
        }
        let span = match terms.renew {
            true => terms.lease.max(*keep),
            false => *keep,
        };
        let runs_short = match self.pinned_until(*owner) {
            Some(until) => !span.is_zero() && until < start + span,
            None => !keep.is_zero(),
        };
        if runs_short && !self.pin(session, key, *owner, span).await? {
            return Ok(Renewed::Gone);
        }
        let valid_for = self.valid_for(session, *owner, terms.lease, start)?;
        let confirmation = (applied.evidence).map(|evidence| self.confirmation(evidence, start));
        Ok(Renewed::held(valid_for, confirmation))
    }

    /// How to remove an owner's entry, if it may have one.
    pub(super) fn plan_release(&self, owner: Owner) -> Option<(SharedSession, Action)> {
        let (session, pinned) = self.contenders.with(owner, |contender| {
            (contender.session.clone(), contender.pinned_until.is_some())
        })?;
        if session.is_over() && !pinned {
            self.contenders.remove(owner);
            return None;
        }
        Some((session, Action::Leave { pinned }))
    }

    pub(super) fn released(
        &self,
        owner: Owner,
        applied: Result<&Applied, &StoreError>,
    ) -> Result<Released> {
        if applied.is_err_and(|error| error.kind() != StoreErrorKind::Unavailable) {
            self.contenders.remove_if_never_added(owner);
        }
        let found = applied.map_err(Clone::clone)?.found.contains(&owner);
        let held = (self.contenders.remove(owner)).is_some_and(|contender| contender.holds());
        Ok(freed_if(found && held))
    }

    /// Whether a release must leave its key taken. A waiter's never does.
    pub(super) fn keeps_key(&self, release: &Release) -> bool {
        let holds = || {
            self.contenders
                .with(release.owner, |contender| contender.holds())
        };
        !release.keep.is_zero() && holds() != Some(false)
    }

    /// Ends a hold, and leaves an entry that keeps its key taken.
    pub(super) async fn release_and_keep(&self, release: &Release) -> Result<Released> {
        let Release {
            key, owner, keep, ..
        } = release;
        let held = self
            .contenders
            .with(*owner, |contender| match &contender.stage {
                ContenderStage::Holding { entry, .. } => {
                    Some((contender.session.clone(), entry.clone()))
                }
                _ => None,
            });
        let Some((session, entry)) = held.flatten() else {
            return self.repeated_release(release).await;
        };
        let live = Record::new(&release.terms, self.context.process());
        let record = match &release.keep_as {
            KeepAs::MinHold => live.ended(HoldState::MinHold, *keep),
            KeepAs::Delay => live.ended(HoldState::Delay, *keep),
            KeepAs::Value(value) => Record {
                value: Some(value.clone()),
                ..live.ended(HoldState::Done, *keep)
            },
        };
        let found = if self.can_pin {
            session.pin(key, *owner, *keep, Some(&record)).await?
        } else {
            let stand_in = Some((*owner, record));
            let host = self.sessions.outlasting(*keep).await?;
            host.remove(key, &[Removal { entry, stand_in }], false)
                .await?
        };
        session.forget(key, *owner);
        self.contenders.remove(*owner);
        Ok(freed_if(found))
    }

    async fn repeated_release(&self, release: &Release) -> Result<Released> {
        let KeepAs::Value(_) = release.keep_as else {
            return Ok(Released::Absent);
        };
        let queue = self.sessions.any().await?.read_one(&release.key).await?;
        let is_its_value =
            |entry: &Entry| entry.owner == Some(release.owner) && entry.state == HoldState::Done;
        Ok(freed_if(queue.iter().any(is_its_value)))
    }

    /// Gives a live entry a lease of its own, and says whether it was there.
    pub(super) async fn pin(
        &self,
        session: &SharedSession,
        key: &str,
        owner: Owner,
        span: Duration,
    ) -> Result<bool> {
        let sent = Moment::now();
        (self.contenders).with(owner, |contender| {
            *contender.pinned_until.get_or_insert(sent)
        });
        let found = session.pin(key, owner, span, None).await?;
        let until = sent + whole_seconds(span);
        (self.contenders).with(owner, |contender| contender.pinned_until = Some(until));
        Ok(found)
    }

    fn pinned_until(&self, owner: Owner) -> Option<Moment> {
        (self.contenders).with(owner, |contender| contender.pinned_until)?
    }

    pub(super) fn valid_for(
        &self,
        session: &SharedSession,
        owner: Owner,
        lease: Duration,
        start: Moment,
    ) -> Result<Duration> {
        match self.pinned_until(owner) {
            Some(until) => Ok(lease.min(until - start)),
            None if session.is_over() => Err(StoreError::unavailable("the session has expired")),
            None => Ok(session.valid_until() - start),
        }
    }
}

fn freed_if(held: bool) -> Released {
    match held {
        true => Released::Freed,
        false => Released::Absent,
    }
}
