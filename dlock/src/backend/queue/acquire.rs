//! Joining a queue, and deciding whether the new entry holds the key.

use std::time::Duration;

use super::contenders::ContenderStage;
use super::entry::Entry;
use super::mirrors::MirrorView;
use super::record::Record;
use super::sessions::SharedSession;
use super::store::{Action, Applied, Step, cannot_pin};
use super::{Queues, Result, turn};
use crate::backend::{
    Acquire, Acquired, Grant, HAND_OFF_SLICE, Release, StoreError, StoreErrorKind,
};
use crate::clock::Moment;
use crate::{HoldState, Process};

/// A waiter is woken by its watch. Asking again only guards against a watch that has silently died.
const POLL: Duration = Duration::from_secs(10);

/// How soon a try asks again behind a stand-in whose removal is due.
const OVERDUE_PAUSE: Duration = Duration::from_millis(50);
/// Each costs the store a write, which the other keys of the batch wait for.
const MOST_SPARE_FENCES: u32 = 31;

pub(super) enum Plan {
    Send(SharedSession, Action, Option<MirrorView>),
    /// The store is in its grace period for so much longer.
    Postpone(Duration),
}

impl Queues {
    /// `unopened` is why a session could not be opened, so that a batch waits for that only once.
    pub(super) async fn plan_acquire(
        &self,
        acquire: &Acquire,
        releases: &[Release],
        unopened: &mut Option<StoreError>,
    ) -> Result<Plan> {
        let Acquire {
            key, owner, terms, ..
        } = acquire;
        if !terms.min_hold.is_zero() && !self.can_pin {
            return Err(cannot_pin());
        }
        if terms.replaces.is_some() {
            return Err(StoreError::unsupported(
                "etcd and ZooKeeper cannot hand a lock over, since a waiter's fence is fixed when it queues",
            ));
        }
        let join = |read_queue, spare_fences| Action::Join {
            record: Box::new(Record::new(terms, self.context.process())),
            read_queue,
            spare_fences,
        };
        let known = self.contenders.with(*owner, |contender| {
            let action = match contender.stage {
                ContenderStage::Joining => {
                    contender.joins = contender.joins.saturating_add(1);
                    join(true, 0)
                }
                _ => Action::Look,
            };
            (contender.session.clone(), action)
        });
        match (known, &*unopened) {
            (Some((session, _)), _) if session.is_over() => Err(self.start_afresh(acquire)),
            (Some((session, action)), _) => Ok(Plan::Send(session, action, None)),
            (None, Some(error)) => Err(error.clone()),
            (None, None) => {
                let opened = self.sessions.of(terms.lease).await;
                let session = opened.inspect_err(|error| *unopened = Some(error.clone()))?;
                let grace_left = session.grace_ends() - Moment::now();
                if !grace_left.is_zero() {
                    return Ok(Plan::Postpone(grace_left));
                }
                self.contenders.add(*owner, key.clone(), session.clone());
                let mirror = self.mirrors.view(key, terms.mode);
                let action = join(
                    mirror.is_none(),
                    self.spare_fences_wanted(acquire, releases),
                );
                Ok(Plan::Send(session, action, mirror))
            }
        }
    }

    /// Spare fences are not free here, so only an acquire that follows a local holder asks for some. It asks
    /// for more than that one had if they ran out, and for fewer if its time did.
    fn spare_fences_wanted(&self, acquire: &Acquire, releases: &[Release]) -> u32 {
        let Acquire { key, terms, .. } = acquire;
        let precedes = |it: &&Release| terms.passes_on() && it.key == *key && it.terms == *terms;
        let wanted = releases.iter().find(precedes).and_then(|release| {
            self.contenders
                .with(release.owner, |last| match last.stage {
                    ContenderStage::Holding { since, .. }
                        if Moment::now() < since + HAND_OFF_SLICE =>
                    {
                        last.spare_fences.saturating_mul(2) | 1
                    }
                    _ => last.spare_fences / 2,
                })
        });
        wanted.unwrap_or(0).min(MOST_SPARE_FENCES)
    }

    pub(super) async fn acquired(
        &self,
        session: &SharedSession,
        acquire: &Acquire,
        mirror: Option<&MirrorView>,
        applied: Result<&Applied, &StoreError>,
        start: Moment,
    ) -> Result<Acquired> {
        let Acquire { key, owner, .. } = acquire;
        if applied.is_err_and(|error| error.kind() != StoreErrorKind::Unavailable) {
            self.contenders.refused(*owner);
        }
        let applied = applied.map_err(Clone::clone)?;
        if let Some(&count) = applied.spare_fences.get(owner) {
            (self.contenders).with(*owner, |contender| contender.spare_fences = count);
        }
        if let Some(queue) = applied.queues.get(key) {
            return self.decide(session, acquire, queue, applied, start).await;
        }
        if let (Some(mirror), Some(own)) = (mirror, applied.own_entries.get(owner))
            && mirror.admits(&own.id).await
        {
            let queue = std::slice::from_ref(own);
            return self.decide(session, acquire, queue, applied, start).await;
        }
        let applied = session
            .apply(&[&Step::new(key, *owner, Action::Look)])
            .await?;
        let queue = applied.queues.get(key).map_or(&[][..], Vec::as_slice);
        self.decide(session, acquire, queue, &applied, start).await
    }

    async fn decide(
        &self,
        session: &SharedSession,
        acquire: &Acquire,
        queue: &[Entry],
        applied: &Applied,
        start: Moment,
    ) -> Result<Acquired> {
        let Acquire {
            key,
            owner,
            terms,
            wait,
        } = acquire;
        if let Some(value) = turn::kept_value(queue).filter(|_| terms.once) {
            return Ok(Acquired::Done(value));
        }
        let own = queue.iter().position(|entry| entry.is_live_for(*owner));
        let Some((position, fence)) = own.and_then(|own| Some((own, queue[own].fence?))) else {
            return Err(self.start_afresh(acquire));
        };
        let id = &queue[position].id;

        let grace_left = session.grace_ends() - Moment::now();
        if !grace_left.is_zero() {
            let queued = (self.contenders).with(*owner, |contender| {
                !matches!(contender.stage, ContenderStage::Joining)
            });
            return Ok(match queued == Some(true) {
                true => Acquired::busy(None, grace_left),
                false => Acquired::InGrace {
                    retry_in: grace_left,
                },
            });
        }

        let mut blockers = turn::blockers(queue, id, terms.mode)?;
        if !blockers.is_empty() {
            if terms.once && !blockers.contains(&queue[0].id) {
                blockers.push(queue[0].id.clone());
            }
            if *wait {
                self.contenders.wait(*owner, blockers, terms.once);
            }
            let (holder, free_in) =
                describe_wait(session, key, &queue[0], &queue[..position]).await;
            return Ok(match free_in {
                Some(Duration::ZERO) if !wait && queue[0].state == HoldState::Grace => {
                    Acquired::InGrace {
                        retry_in: OVERDUE_PAUSE,
                    }
                }
                Some(free_in) => Acquired::busy_for(holder, POLL, free_in),
                None => Acquired::busy(holder, POLL),
            });
        }

        if self.can_pin && !terms.renew && !self.pin(session, key, *owner, terms.lease).await? {
            return Err(self.start_afresh(acquire));
        }
        let valid_for = self.valid_for(session, *owner, terms.lease, start)?;
        let record = || Record::new(terms, self.context.process());
        self.contenders.hold(*owner, id.clone(), record);
        self.mirrors.consider(session, key, terms.mode, queue);
        let confirmation = (applied.evidence).map(|evidence| self.confirmation(evidence, start));
        let spare_fences = (self.contenders).with(*owner, |contender| contender.spare_fences);
        let grant = Grant::new(fence, valid_for).with_spare_fences(spare_fences.unwrap_or(0));
        Ok(Acquired::Granted(grant.with_confirmation(confirmation)))
    }

    /// A waiter whose entry is gone queues again under a new owner id, which no late request names.
    fn start_afresh(&self, acquire: &Acquire) -> StoreError {
        self.context.lost(&acquire.key, acquire.owner);
        StoreError::unavailable("the place in the queue was lost")
    }
}

/// Whether the owner's entry must be removed before `reply` is given.
pub(super) fn must_withdraw(acquire: &Acquire, reply: &Acquired) -> bool {
    match reply {
        Acquired::Granted(_) => false,
        Acquired::Busy { .. } => !acquire.wait,
        _ => true,
    }
}

/// Who has the key, and when it will be free if no live entry is `ahead`.
async fn describe_wait(
    session: &SharedSession,
    key: &str,
    first: &Entry,
    ahead: &[Entry],
) -> (Option<Process>, Option<Duration>) {
    let record = match &first.record {
        Some(record) => Some(record.clone()),
        None => session.fetch_record(key, &first.id).await,
    };
    let time_left = |entry: &Entry| match entry.state {
        HoldState::Live => None,
        _ => entry.record.as_ref().or(record.as_ref())?.time_left(),
    };
    let times: Option<Vec<_>> = ahead.iter().map(time_left).collect();
    let free_in = times.and_then(|times| times.into_iter().max());
    (record.map(|record| record.process), free_in)
}
