//! Redlock: a majority of independent servers decides.
//!
//! Two majorities share a server, which keeps holders apart and fences rising. The client proposes a
//! fence, so that the servers usually store the same one in one round trip. When they differ, the
//! highest is written to a majority before it is used.
//!
//! `tally` decides what the servers' answers mean, and `model` checks it in every order of events.
//! `epochs` covers servers that forget.

mod epochs;
#[cfg(test)]
mod model;
mod pending;
mod tally;
mod voters;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};

use self::epochs::{MAX_SERVERS, joint_epoch};
use self::tally::{Ballot, Split};
use self::voters::{LINGER, Vote, Voters};
use crate::Mode;
use crate::backend::redis::config::Address;
use crate::backend::redis::node::{Delivery, Node, Session};
use crate::backend::redis::step::{Action, Answer, Step, StepOutcome, run_unless_refused};
use crate::backend::redis::{Shared, locked, shrink_if_sparse};
use crate::backend::{Confirmation, Context, Epoch, Key, Owner, StoreError, StoreErrorKind};

/// A try asks again after a split vote for this long, and for at least this many rounds. A rival whose
/// votes outlast that is a holder, some of whose servers do not answer.
const SPLIT_TIME: Duration = Duration::from_secs(1);
const SPLIT_ROUNDS: u32 = 3;
/// How long after a grant the servers that refused it are offered it again. The rival votes that they
/// held have been given back by then.
const REFILL_DELAY: Duration = Duration::from_millis(300);
/// The most fences in one grant, as in `script/fences.lua`.
const RANGE: u64 = 64;

pub(in crate::backend::redis) struct Redlock {
    voters: Arc<Voters>,
    grace: Duration,
    context: Context,
    /// The lowest fence that is worth proposing.
    next_fence: AtomicU64,
    /// The fence of each hold, for the servers that lose it.
    fences: Mutex<HashMap<Owner, u64>>,
}

/// What a step needs of the servers that disagreed with its verdict.
#[derive(Clone, Copy)]
enum Repair {
    /// It succeeded, so they are given the hold.
    Spread,
    /// It failed, so they give back their votes.
    Withdraw,
    None,
}

impl Redlock {
    pub fn new(
        shared: &Arc<Shared>,
        servers: Vec<Address>,
        max_lease: Duration,
    ) -> Result<Arc<Self>, StoreError> {
        if servers.len() > MAX_SERVERS {
            return Err(StoreError::config(format!(
                "the URL names {} servers, and Redlock takes at most {MAX_SERVERS}",
                servers.len()
            )));
        }
        Ok(Arc::new(Self {
            grace: shared.config.grace,
            voters: Voters::new(shared, servers, max_lease),
            context: shared.context.clone(),
            next_fence: AtomicU64::new(0),
            fences: Mutex::default(),
        }))
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.voters
            .servers
            .iter()
            .map(|server| server.node.clone())
            .collect()
    }

    pub fn is_young(&self, session: &Session) -> bool {
        self.voters.is_young(session)
    }

    pub async fn run(self: &Arc<Self>, steps: Vec<Step>) -> Result<Vec<Answer>, StoreError> {
        let run = |steps| async { Ok(self.run_allowed(steps).await) };
        match steps.iter().any(|step| self.refuse(step).is_some()) {
            true => run_unless_refused(&steps, |step| self.refuse(step), run).await,
            false => run(steps).await,
        }
    }

    pub async fn confirm(&self, epoch: Epoch) -> Result<Confirmation, StoreError> {
        self.voters.confirm(epoch, self.grace).await
    }

    /// Connects to every server that soon answers, and fails on a fault that will not pass.
    pub async fn check_servers(self: &Arc<Self>) -> Result<(), StoreError> {
        let ping = Step::about(Action::Inspect, super::PING_KEY.into());
        let vote = self
            .voters
            .vote(&Arc::from([ping]), Delivery::Together)
            .await;
        let failures = vote
            .ballots
            .into_iter()
            .filter_map(|ballot| ballot.outcomes.err());
        let error = super::most_telling(failures.collect());
        match (error.kind(), vote.verdicts.into_iter().next()) {
            (StoreErrorKind::Config, _) => Err(error),
            (_, Some(verdict)) if verdict.is_failure() => Err(verdict.into_error()),
            _ => Ok(()),
        }
    }

    pub async fn close(&self) {
        self.voters.drain().await;
    }

    fn refuse(&self, step: &Step) -> Option<StoreError> {
        let task = &step.task;
        if !task.action.acquires() {
            None
        } else if matches!(task.mode, Mode::Counted { .. }) {
            Some(StoreError::unsupported(
                "Redlock has no semaphores, since different majorities could admit too many holders",
            ))
        } else {
            let longest = task.duration.max(task.min_hold);
            (longest > self.voters.max_lease).then(|| {
                StoreError::config(format!(
                    "a lease or minimum hold of {} is longer than the URL's max_lease of {}",
                    humantime::format_duration(longest),
                    humantime::format_duration(self.voters.max_lease),
                ))
            })
        }
    }

    /// Votes on the steps, and again on each try whose vote was split.
    async fn run_allowed(self: &Arc<Self>, steps: Vec<Step>) -> Vec<Answer> {
        let started = Instant::now();
        let steps: Arc<[Step]> = steps.into();
        let (mut verdicts, mut splits) = self.run_round(steps.clone(), false).await;
        let (mut rounds, mut round_time) = (1, started.elapsed());
        while !splits.is_empty() {
            // Those who gave way leave the leader time to take the votes that they gave back.
            let mut pause = Duration::from_millis(1 << rounds.min(7));
            if splits.iter().all(|(_, split)| *split == Split::GiveWay) {
                pause += round_time.mul_f32(2.0 + fastrand::f32());
            }
            sleep(pause.min(SPLIT_TIME / 2)).await;

            rounds += 1;
            let asked = Instant::now();
            let is_last = rounds >= SPLIT_ROUNDS && asked >= started + SPLIT_TIME;
            let again = splits.iter().map(|&(index, _)| steps[index].clone());
            let (answers, still_split) = self.run_round(again.collect(), is_last).await;
            round_time = asked.elapsed();
            for (&(index, _), answer) in splits.iter().zip(answers) {
                verdicts[index] = answer;
            }
            let in_steps = |(position, split): (usize, Split)| (splits[position].0, split);
            splits = still_split.into_iter().map(in_steps).collect();
        }
        verdicts
    }

    /// Gives the verdicts, and the indices of the steps that must be put again.
    async fn run_round(
        self: &Arc<Self>,
        steps: Arc<[Step]>,
        is_last: bool,
    ) -> (Vec<Answer>, Vec<(usize, Split)>) {
        let delivery = match steps.iter().any(|step| step.task.action.acquires()) {
            true => Delivery::Proposing(self.propose_fence()),
            false => Delivery::Together,
        };
        self.forget_fences(&steps);
        let mut vote = self.voters.vote(&steps, delivery).await;
        self.store_fences(&steps, &mut vote).await;
        self.remember_fences(&steps, &vote.verdicts);

        let Vote {
            ballots,
            mut late,
            verdicts,
        } = vote;
        let (mut repairs, mut splits) = (Vec::with_capacity(steps.len()), Vec::new());
        let mut answers = Vec::with_capacity(steps.len());
        for (index, (step, verdict)) in steps.iter().zip(verdicts).enumerate() {
            let tally = self.voters.tally(&ballots, index);
            let split = match verdict {
                StepOutcome::Busy(_) if step.task.action == Action::Try && !is_last => {
                    tally.split(step.owner)
                }
                _ => None,
            };
            splits.extend(split.map(|split| (index, split)));
            repairs.push(match (&verdict, split) {
                (StepOutcome::Done | StepOutcome::Granted(_), _) => Repair::Spread,
                (_, Some(Split::Lead)) => Repair::None,
                _ => Repair::Withdraw,
            });
            let holds = matches!(
                (&verdict, step.task.action),
                (StepOutcome::Granted(_), _) | (StepOutcome::Done, Action::Renew)
            );
            let confirmation =
                || Confirmation::new(joint_epoch(tally.holding_majority()), self.grace);
            answers.push(Answer {
                confirmation: (holds && !self.grace.is_zero()).then(confirmation),
                outcome: verdict,
            });
        }
        let repairing = (ballots.iter()).map(|ballot| self.repair(&steps, &repairs, ballot));
        let _ = timeout_at(Instant::now() + LINGER, join_all(repairing)).await;
        if ballots.len() < self.voters.servers.len() {
            let redlock = self.clone();
            tokio::spawn(async move {
                while let Some(ballot) = late.recv().await {
                    redlock.repair(&steps, &repairs, &ballot).await;
                }
            });
        }
        (answers, splits)
    }

    fn propose_fence(&self) -> u64 {
        let fence = self.next_fence.load(Relaxed).max(wall_clock_micros());
        self.next_fence.store(fence + RANGE, Relaxed);
        fence
    }

    /// Makes a majority store each fence that only a minority granted, or takes the grant back.
    async fn store_fences(self: &Arc<Self>, steps: &[Step], vote: &mut Vote) {
        let (mut indices, mut stamps) = (Vec::new(), Vec::new());
        for (step, verdict) in vote.verdicts.iter().enumerate() {
            if let StepOutcome::Granted(fences) = verdict
                && !self.voters.tally(&vote.ballots, step).is_stored(*fences)
            {
                self.next_fence.fetch_max(fences.first + RANGE, Relaxed);
                indices.push(step);
                stamps.push(steps[step].follow_up(Action::Stamp, fences.first));
            }
        }
        if stamps.is_empty() {
            return;
        }
        let stamped = self.voters.vote(&stamps.into(), Delivery::Together).await;
        for (step, verdict) in indices.into_iter().zip(stamped.verdicts) {
            vote.verdicts[step] = match verdict {
                StepOutcome::Done => continue,
                StepOutcome::Missing => StepOutcome::Failed(StoreError::unavailable(
                    "a majority of the Redlock servers lost the grant before it was complete",
                )),
                failure => failure,
            };
        }
    }

    /// Before the releases are sent, so that no refill follows one.
    fn forget_fences(&self, steps: &[Step]) {
        let mut fences = locked(&self.fences);
        for step in steps {
            if step.task.action == Action::Release {
                fences.remove(&step.owner);
            }
        }
        shrink_if_sparse(&mut fences);
    }

    fn remember_fences(&self, steps: &[Step], verdicts: &[StepOutcome]) {
        let mut fences = locked(&self.fences);
        for (step, verdict) in steps.iter().zip(verdicts) {
            if let StepOutcome::Granted(granted) = verdict {
                fences.insert(step.owner, granted.first);
            }
        }
    }

    /// A hold on a bare majority would not survive the loss of a server, and a renewal refills the rest.
    fn renew_soon(&self, key: &Key) {
        let (context, key) = (self.context.clone(), key.clone());
        tokio::spawn(async move {
            sleep(REFILL_DELAY).await;
            context.doubt(&key);
        });
    }

    /// Brings one server in line with the verdicts. If it failed, its releases are sent again later.
    async fn repair(&self, steps: &[Step], repairs: &[Repair], ballot: &Ballot) {
        let Ok(outcomes) = &ballot.outcomes else {
            return self.voters.servers[ballot.server]
                .pending_releases
                .add(steps);
        };
        let repair =
            |((step, repair), outcome): ((&Step, &Repair), &StepOutcome)| match (repair, outcome) {
                (Repair::Withdraw, StepOutcome::Granted(fences)) => {
                    Some(step.follow_up(Action::Yield, fences.first))
                }
                (Repair::Spread, StepOutcome::Busy(_) | StepOutcome::InGrace(_)) => {
                    self.renew_soon(&step.key);
                    None
                }
                (Repair::Spread, StepOutcome::Missing) if step.task.action == Action::Renew => {
                    let fence = *locked(&self.fences).get(&step.owner)?;
                    (!step.task.duration.is_zero()).then(|| step.follow_up(Action::Refill, fence))
                }
                _ => None,
            };
        let repairs: Vec<_> = steps
            .iter()
            .zip(repairs)
            .zip(outcomes)
            .filter_map(repair)
            .collect();
        if !repairs.is_empty() {
            let (voters, server) = (self.voters.clone(), ballot.server);
            let send = async move { voters.ask(server, &repairs, Delivery::Together).await };
            let _ = tokio::spawn(send).await;
        }
    }
}

pub(in crate::backend::redis) fn wall_clock_micros() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_micros() as u64
}
