//! Turning a batch into steps on queues, and their outcome into replies.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::entry::{Entry, Record};
use super::places::Stage;
use super::rounds::{Group, Rounds};
use super::sessions::Kept;
use super::store::{Action, Outcome, Step, cannot_pin};
use super::{Queues, Result, turn};
use crate::backend::{
    Acquire, Acquired, Batch, Grant, Key, Owner, Release, Released, Renewal, Renewed, Replies,
    StoreError, StoreErrorKind,
};
use crate::clock::Moment;

/// A waiter is woken by its watch. Asking again only guards against a watch that has silently died.
const POLL: Duration = Duration::from_secs(10);

/// An operation, and its index among those of its kind.
#[derive(Clone, Copy)]
enum Op<'a> {
    Release(usize, &'a Release),
    Renewal(usize, &'a Renewal),
    Acquire(usize, &'a Acquire),
}

enum Reply {
    Release(usize, Result<Released>),
    Renewal(usize, Result<Renewed>),
    Acquire(usize, Result<Acquired>),
}

impl Queues {
    pub(super) async fn run(&self, batch: &Batch) -> Result<Replies> {
        let start = Moment::now();
        // An owner with no place needs no request, and these are its replies.
        let mut replies = Replies {
            releases: vec![Ok(Released::Absent); batch.releases.len()],
            renewals: vec![Ok(Renewed::Gone); batch.renewals.len()],
            acquires: vec![Err(StoreError::timed_out()); batch.acquires.len()],
        };
        let mut rounds = Rounds::new();
        for (index, release) in batch.releases.iter().enumerate() {
            if let Some((session, action)) = self.plan_release(release) {
                let step = step(&release.key, release.owner, action);
                rounds.add(session, step, Op::Release(index, release));
            }
        }
        for (index, renewal) in batch.renewals.iter().enumerate() {
            if let Some(session) = self.plan_renewal(renewal) {
                let step = step(&renewal.key, renewal.owner, Action::Confirm);
                rounds.add(session, step, Op::Renewal(index, renewal));
            }
        }
        let mut unopened = None;
        for (index, acquire) in batch.acquires.iter().enumerate() {
            match self.plan_acquire(acquire, &mut unopened).await {
                Ok((session, action)) => {
                    let step = step(&acquire.key, acquire.owner, action);
                    rounds.add(session, step, Op::Acquire(index, acquire));
                }
                Err(error) => replies.acquires[index] = Err(error),
            }
        }

        let mut outage = None;
        for groups in rounds.finish() {
            let runs = (groups.iter()).map(|group| self.run_group(group, outage.clone(), start));
            for reply in join_all(runs).await.into_iter().flatten() {
                outage = outage.or_else(|| reply.outage());
                match reply {
                    Reply::Release(index, reply) => replies.releases[index] = reply,
                    Reply::Renewal(index, reply) => replies.renewals[index] = reply,
                    Reply::Acquire(index, reply) => replies.acquires[index] = reply,
                }
            }
        }
        let answered = replies.releases.iter().any(is_final)
            || replies.renewals.iter().any(is_final)
            || replies.acquires.iter().any(is_final);
        // This comes last, since a refusal must not hold up other keys as an outage does.
        for (release, reply) in batch.releases.iter().zip(&mut replies.releases) {
            if let Err(error) = reply {
                *error = self.places.release_error(release.owner, error.clone());
            }
        }
        match outage.or(unopened) {
            Some(error) if !answered => Err(error),
            _ => Ok(replies),
        }
    }

    fn plan_release(&self, release: &Release) -> Option<(Arc<Kept>, Action)> {
        let (session, pinned) = self.places.with(release.owner, |place| {
            (place.session.clone(), place.pinned_until.is_some())
        })?;
        if session.is_over() && !pinned {
            self.places.remove(release.owner);
            return None;
        }
        match release.keep.is_zero() {
            true => Some((session, Action::Leave { pinned })),
            false => Some((session, Action::Confirm)),
        }
    }

    fn plan_renewal(&self, renewal: &Renewal) -> Option<Arc<Kept>> {
        self.places.with(renewal.owner, |place| {
            let alive = place.pinned_until.is_some() || !place.session.is_over();
            (alive && place.holds()).then(|| place.session.clone())
        })?
    }

    /// `unopened` is why a session could not be opened, so that a batch waits for that only once.
    async fn plan_acquire(
        &self,
        acquire: &Acquire,
        unopened: &mut Option<StoreError>,
    ) -> Result<(Arc<Kept>, Action)> {
        let Acquire {
            key, owner, terms, ..
        } = acquire;
        if !terms.min_hold.is_zero() && !self.can_pin {
            return Err(cannot_pin());
        }
        let join = || Action::Join(Record::new(terms, self.context.process()));
        let known = self.places.with(*owner, |place| match place.stage {
            Stage::Joining => {
                place.joins = place.joins.saturating_add(1);
                (place.session.clone(), join())
            }
            _ => (place.session.clone(), Action::Look),
        });
        match (known, &*unopened) {
            (Some((session, _)), _) if session.is_over() => Err(self.start_afresh(acquire)),
            (Some(plan), _) => Ok(plan),
            (None, Some(error)) => Err(error.clone()),
            (None, None) => {
                let opened = self.sessions.of(terms.lease).await;
                let session = opened.inspect_err(|error| *unopened = Some(error.clone()))?;
                self.places.add(*owner, key.clone(), session.clone());
                Ok((session, join()))
            }
        }
    }

    /// After an `outage` in an earlier round nothing is sent, as it could overtake what failed there.
    async fn run_group(
        &self,
        group: &Group<Op<'_>>,
        outage: Option<StoreError>,
        start: Moment,
    ) -> Vec<Reply> {
        let Group { session, jobs } = group;
        let steps: Vec<_> = jobs.iter().map(|(step, _)| step).collect();
        let outcome = match outage {
            Some(error) => Err(error),
            None => session.apply(&steps).await,
        };
        if outcome.is_ok() || !is_final(&outcome) || jobs.len() == 1 {
            return self.conclude(session, jobs, &outcome, start).await;
        }
        // One key that is refused must not fail its neighbours.
        let mut replies: Vec<Reply> = Vec::new();
        for job in jobs.chunks(1) {
            let outcome = match replies.last().and_then(Reply::outage) {
                Some(error) => Err(error),
                None => session.apply(&[&job[0].0]).await,
            };
            replies.extend(self.conclude(session, job, &outcome, start).await);
        }
        replies
    }

    async fn conclude(
        &self,
        session: &Kept,
        jobs: &[(Step, Op<'_>)],
        outcome: &Result<Outcome>,
        start: Moment,
    ) -> Vec<Reply> {
        let outcome = outcome.as_ref();
        let conclusions = jobs.iter().map(|(_, op)| async move {
            match *op {
                Op::Release(index, op) => {
                    Reply::Release(index, self.released(session, op, outcome).await)
                }
                Op::Renewal(index, op) => {
                    Reply::Renewal(index, self.renewed(session, op, outcome, start).await)
                }
                Op::Acquire(index, op) => {
                    Reply::Acquire(index, self.acquired(session, op, outcome, start).await)
                }
            }
        });
        let mut replies = join_all(conclusions).await;
        self.withdraw_tries(session, jobs, &mut replies).await;
        replies
    }

    /// A refused owner that does not wait must leave nothing behind.
    async fn withdraw_tries(&self, session: &Kept, jobs: &[(Step, Op<'_>)], replies: &mut [Reply]) {
        let mut refused = Vec::new();
        for ((_, op), reply) in jobs.iter().zip(replies) {
            if let (Op::Acquire(_, op), Reply::Acquire(_, reply)) = (op, reply)
                && !op.wait
                && matches!(reply, Ok(Acquired::Busy { .. }))
            {
                refused.push((
                    step(&op.key, op.owner, Action::Leave { pinned: false }),
                    reply,
                ));
            }
        }
        if refused.is_empty() {
            return;
        }
        let steps: Vec<_> = refused.iter().map(|(step, _)| step).collect();
        let outcome = session.apply(&steps).await;
        for (step, reply) in refused {
            match &outcome {
                Ok(_) => drop(self.places.remove(step.owner)),
                Err(error) => {
                    // The removal may yet arrive, so this entry must never be granted.
                    self.context.lost(&step.key, step.owner);
                    *reply = Err(error.clone());
                }
            }
        }
    }

    async fn released(
        &self,
        session: &Kept,
        release: &Release,
        outcome: Result<&Outcome, &StoreError>,
    ) -> Result<Released> {
        let Release {
            key, owner, keep, ..
        } = release;
        let held = self.places.with(*owner, |place| place.holds()) == Some(true);
        let mut found = match outcome {
            Ok(outcome) => outcome.found.contains(owner),
            Err(error) => {
                if error.kind() != StoreErrorKind::Unavailable {
                    self.places.remove_if_never_added(*owner);
                }
                return Err(error.clone());
            }
        };
        if found && !keep.is_zero() {
            found = self.pin(session, key, *owner, *keep).await?;
        }
        self.places.remove(*owner);
        Ok(if found && held {
            Released::Freed
        } else {
            Released::Absent
        })
    }

    async fn renewed(
        &self,
        session: &Kept,
        renewal: &Renewal,
        outcome: Result<&Outcome, &StoreError>,
        start: Moment,
    ) -> Result<Renewed> {
        let Renewal {
            key,
            owner,
            terms,
            keep,
        } = renewal;
        if !outcome.map_err(Clone::clone)?.found.contains(owner) {
            return Ok(Renewed::Gone);
        }
        let span = terms.lease.max(*keep);
        let runs_short = self
            .pinned_until(*owner)
            .is_some_and(|until| until < start + span);
        if terms.renew && runs_short && !self.pin(session, key, *owner, span).await? {
            return Ok(Renewed::Gone);
        }
        let valid_for = self.valid_for(session, *owner, terms.lease, start)?;
        Ok(Renewed::held(valid_for, None))
    }

    async fn acquired(
        &self,
        session: &Kept,
        acquire: &Acquire,
        outcome: Result<&Outcome, &StoreError>,
        start: Moment,
    ) -> Result<Acquired> {
        let Acquire {
            key,
            owner,
            terms,
            wait,
        } = acquire;
        if outcome.is_err_and(|error| error.kind() != StoreErrorKind::Unavailable) {
            self.places.refused(*owner);
        }
        let queue = outcome.map_err(Clone::clone)?.queues.get(key);
        let queue = queue.map_or(&[][..], Vec::as_slice);
        let own = queue.iter().find(|entry| entry.owner == Some(*owner));
        let Some(Entry {
            id,
            fence: Some(fence),
            ..
        }) = own
        else {
            return Err(self.start_afresh(acquire));
        };

        let blockers = turn::blockers(queue, id, terms.mode)?;
        if !blockers.is_empty() {
            if *wait {
                self.places.wait(*owner, blockers);
            }
            return Ok(Acquired::busy(
                session.process_of(key, &queue[0]).await,
                POLL,
            ));
        }
        let ends_by_itself = self.can_pin && !(terms.renew && terms.min_hold.is_zero());
        let span = terms.lease.max(terms.min_hold);
        if ends_by_itself && !self.pin(session, key, *owner, span).await? {
            return Err(self.start_afresh(acquire));
        }
        let valid_for = self.valid_for(session, *owner, terms.lease, start)?;
        let record = || Record::new(terms, self.context.process());
        self.places.hold(*owner, id.clone(), record);
        Ok(Acquired::Granted(Grant {
            confirmation: None,
            fence: *fence,
            // The next number is the store's to give, perhaps to another library's client.
            spare_fences: 0,
            valid_for,
        }))
    }

    async fn pin(&self, session: &Kept, key: &str, owner: Owner, span: Duration) -> Result<bool> {
        let sent = Moment::now();
        self.places
            .with(owner, |place| *place.pinned_until.get_or_insert(sent));
        let found = session.pin(key, owner, span).await?;
        self.places
            .with(owner, |place| place.pinned_until = Some(sent + span));
        Ok(found)
    }

    fn pinned_until(&self, owner: Owner) -> Option<Moment> {
        self.places.with(owner, |place| place.pinned_until)?
    }

    fn valid_for(
        &self,
        session: &Kept,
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

    /// A waiter whose entry is gone queues again under a new owner id, which no late request names.
    fn start_afresh(&self, acquire: &Acquire) -> StoreError {
        self.context.lost(&acquire.key, acquire.owner);
        StoreError::unavailable("the place in the queue was lost")
    }
}

impl Reply {
    fn outage(&self) -> Option<StoreError> {
        match self {
            Self::Release(_, Err(error))
            | Self::Renewal(_, Err(error))
            | Self::Acquire(_, Err(error))
                if error.kind() == StoreErrorKind::Unavailable =>
            {
                Some(error.clone())
            }
            _ => None,
        }
    }
}

/// Whether asking again would change nothing.
fn is_final<T>(reply: &Result<T>) -> bool {
    !matches!(reply, Err(error) if error.kind() == StoreErrorKind::Unavailable)
}

fn step(key: &Key, owner: Owner, action: Action) -> Step {
    let key = key.clone();
    Step { key, owner, action }
}
