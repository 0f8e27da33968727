//! Turning a batch into steps on queues, and what the store did into replies.

use futures_util::future::join_all;

use super::acquire::{Plan, must_withdraw};
use super::mirrors::MirrorView;
use super::rounds::{Group, Rounds};
use super::sessions::SharedSession;
use super::store::{Action, Applied, Step};
use super::{Queues, Result};
use crate::backend::{
    Acquire, Acquired, Batch, Release, Released, Renewal, Renewed, Replies, StoreError,
    StoreErrorKind,
};
use crate::clock::Moment;

/// An operation, and its index among those of its kind.
enum BatchOp<'a> {
    Release(usize, &'a Release),
    Renewal(usize, &'a Renewal),
    Acquire(usize, &'a Acquire, Option<MirrorView>),
}

enum BatchReply {
    Release(usize, Result<Released>),
    Renewal(usize, Result<Renewed>),
    Acquire(usize, Result<Acquired>),
}

impl Queues {
    pub(super) async fn run(&self, batch: &Batch) -> Result<Replies> {
        let start = Moment::now();
        // An owner with no entry needs no request, and these are its replies.
        let mut replies = Replies {
            releases: vec![Ok(Released::Absent); batch.releases.len()],
            renewals: vec![Ok(Renewed::Gone); batch.renewals.len()],
            acquires: vec![Err(StoreError::timed_out()); batch.acquires.len()],
        };
        let mut rounds = Rounds::new();
        let mut keeping = Vec::new();
        for (index, release) in batch.releases.iter().enumerate() {
            if self.keeps_key(release) {
                keeping.push(async move { (index, self.release_and_keep(release).await) });
            } else if let Some((session, action)) = self.plan_release(release.owner) {
                let step = Step::new(&release.key, release.owner, action);
                rounds.add(session, step, BatchOp::Release(index, release));
            }
        }
        let mut outage = None;
        for (index, reply) in join_all(keeping).await {
            outage = outage.or_else(|| reply.clone().err().filter(|_| !is_final(&reply)));
            replies.releases[index] = reply;
        }
        for (index, renewal) in batch.renewals.iter().enumerate() {
            if let Some(session) = self.plan_renewal(renewal) {
                let step = Step::new(&renewal.key, renewal.owner, Action::Confirm);
                rounds.add(session, step, BatchOp::Renewal(index, renewal));
            }
        }
        let mut unopened = outage.clone();
        for (index, acquire) in batch.acquires.iter().enumerate() {
            match self
                .plan_acquire(acquire, &batch.releases, &mut unopened)
                .await
            {
                Ok(Plan::Postpone(retry_in)) => {
                    replies.acquires[index] = Ok(Acquired::InGrace { retry_in });
                }
                Ok(Plan::Send(session, action, mirror)) => {
                    let step = Step::new(&acquire.key, acquire.owner, action);
                    rounds.add(session, step, BatchOp::Acquire(index, acquire, mirror));
                }
                Err(error) => replies.acquires[index] = Err(error),
            }
        }

        for groups in rounds.finish() {
            let runs = (groups.iter()).map(|group| self.run_group(group, outage.clone(), start));
            for reply in join_all(runs).await.into_iter().flatten() {
                outage = outage.or_else(|| reply.outage());
                match reply {
                    BatchReply::Release(index, reply) => replies.releases[index] = reply,
                    BatchReply::Renewal(index, reply) => replies.renewals[index] = reply,
                    BatchReply::Acquire(index, reply) => replies.acquires[index] = reply,
                }
            }
        }
        let answered = replies.releases.iter().any(is_final)
            || replies.renewals.iter().any(is_final)
            || replies.acquires.iter().any(is_final);
        // This comes last, since a refusal must not hold up other keys as an outage does.
        for (release, reply) in batch.releases.iter().zip(&mut replies.releases) {
            if let Err(error) = reply {
                *error = self.contenders.release_error(release.owner, error.clone());
            }
        }
        match outage.or(unopened) {
            Some(error) if !answered => Err(error),
            _ => Ok(replies),
        }
    }

    /// After an `outage` in an earlier round nothing is sent, as it could overtake what failed there.
    async fn run_group(
        &self,
        group: &Group<BatchOp<'_>>,
        outage: Option<StoreError>,
        start: Moment,
    ) -> Vec<BatchReply> {
        let Group { session, jobs } = group;
        let steps: Vec<_> = jobs.iter().map(|(step, _)| step).collect();
        let applied = match outage {
            Some(error) => Err(error),
            None => session.apply(&steps).await,
        };
        if applied.is_ok() || !is_final(&applied) || jobs.len() == 1 {
            return self.conclude(session, jobs, &applied, start).await;
        }
        // One key that is refused must not fail its neighbours.
        let mut replies: Vec<BatchReply> = Vec::new();
        for job in jobs.chunks(1) {
            let applied = match replies.last().and_then(BatchReply::outage) {
                Some(error) => Err(error),
                None => session.apply(&[&job[0].0]).await,
            };
            replies.extend(self.conclude(session, job, &applied, start).await);
        }
        replies
    }

    async fn conclude(
        &self,
        session: &SharedSession,
        jobs: &[(Step, BatchOp<'_>)],
        applied: &Result<Applied>,
        start: Moment,
    ) -> Vec<BatchReply> {
        let applied = applied.as_ref();
        let conclusions = jobs.iter().map(|(_, op)| async move {
            match *op {
                BatchOp::Release(index, op) => {
                    BatchReply::Release(index, self.released(op.owner, applied))
                }
                BatchOp::Renewal(index, op) => {
                    BatchReply::Renewal(index, self.renewed(session, op, applied, start).await)
                }
                BatchOp::Acquire(index, op, ref mirror) => {
                    let reply = self.acquired(session, op, mirror.as_ref(), applied, start);
                    BatchReply::Acquire(index, reply.await)
                }
            }
        });
        let mut replies = join_all(conclusions).await;
        self.withdraw(session, jobs, &mut replies).await;
        replies
    }

    /// Removes the entries of owners that neither hold nor wait.
    async fn withdraw(
        &self,
        session: &SharedSession,
        jobs: &[(Step, BatchOp<'_>)],
        replies: &mut [BatchReply],
    ) {
        let mut refused = Vec::new();
        for ((_, op), reply) in jobs.iter().zip(replies) {
            if let (BatchOp::Acquire(_, op, _), BatchReply::Acquire(_, reply)) = (op, reply)
                && reply.as_ref().is_ok_and(|reply| must_withdraw(op, reply))
            {
                refused.push((
                    Step::new(&op.key, op.owner, Action::Leave { pinned: false }),
                    reply,
                ));
            }
        }
        if refused.is_empty() {
            return;
        }
        let steps: Vec<_> = refused.iter().map(|(step, _)| step).collect();
        let applied = session.apply(&steps).await;
        for (step, reply) in refused {
            match &applied {
                Ok(_) => drop(self.contenders.remove(step.owner)),
                Err(error) => {
                    // The removal may yet arrive, so this entry must never be granted.
                    self.context.lost(&step.key, step.owner);
                    *reply = Err(error.clone());
                }
            }
        }
    }
}

impl BatchReply {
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
