//! Redlock: a majority of independent servers decides.
//!
//! Two majorities share a server, which keeps holders apart and fences rising. The client proposes a
//! fence, so that the servers usually store the same one in one round trip. When they differ, the
//! highest is written to a majority before it is used.

mod pending;
mod tally;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use futures_util::future::join_all;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout_at};

use self::pending::PendingReleases;
use self::tally::{Ballot, Patience, Tally};
use crate::Mode;
use crate::backend::redis::config::Address;
use crate::backend::redis::node::{Delivery, Location, Node, Report, Session};
use crate::backend::redis::step::{Action, Outcome, Step, run_unless_refused};
use crate::backend::redis::{Shared, locked, shrink_if_sparse};
use crate::backend::{Context, Key, Owner, StoreError, StoreErrorKind};

/// How long a verdict that is already safe waits for the remaining servers.
const LINGER: Duration = Duration::from_millis(200);
/// How long after a grant the servers that refused it are offered it again. The rival votes that they
/// held have been given back by then.
const REFILL_DELAY: Duration = Duration::from_millis(300);
/// The most requests that one slow server may have outstanding.
const BACKLOG: u32 = 256;
/// The most fences in one grant, as in `script/fences.lua`.
const RANGE: u64 = 64;

pub(in crate::backend::redis) struct Redlock {
    servers: Vec<Server>,
    max_lease: Duration,
    context: Context,
    /// The lowest fence that is worth proposing.
    next_fence: AtomicU64,
    /// The fence of each hold, for the servers that lose it.
    fences: Mutex<HashMap<Owner, u64>>,
}

struct Server {
    node: Arc<Node>,
    backlog: Arc<Semaphore>,
    pending_releases: Arc<PendingReleases>,
    run_id: Mutex<Option<String>>,
}

/// The answers so far to one list of steps, and those still to come.
struct Vote {
    ballots: Vec<Ballot>,
    late: mpsc::UnboundedReceiver<Ballot>,
    verdicts: Vec<Outcome>,
}

impl Redlock {
    pub fn new(shared: &Arc<Shared>, servers: Vec<Address>, max_lease: Duration) -> Arc<Self> {
        let server = |address| {
            let node = Node::new(shared, Location::Fixed(address), String::new(), None);
            Server {
                pending_releases: PendingReleases::new(node.clone(), max_lease),
                node,
                backlog: Arc::new(Semaphore::new(BACKLOG as usize)),
                run_id: Mutex::default(),
            }
        };
        Arc::new(Self {
            servers: servers.into_iter().map(server).collect(),
            max_lease,
            context: shared.context.clone(),
            next_fence: AtomicU64::new(0),
            fences: Mutex::default(),
        })
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.servers
            .iter()
            .map(|server| server.node.clone())
            .collect()
    }

    pub fn is_young(&self, session: &Session) -> bool {
        let uptime = session
            .facts
            .as_ref()
            .map_or(Duration::ZERO, |facts| facts.uptime);
        uptime + session.opened.elapsed() < self.max_lease
    }

    pub async fn run(self: &Arc<Self>, steps: Vec<Step>) -> Result<Vec<Outcome>, StoreError> {
        let run = |steps| async { Ok(self.run_allowed(steps).await) };
        match steps.iter().any(|step| self.refuse(step).is_some()) {
            true => run_unless_refused(&steps, |step| self.refuse(step), run).await,
            false => run(steps).await,
        }
    }

    /// Connects to every server that soon answers, and fails on a fault that will not pass.
    pub async fn check_servers(self: &Arc<Self>) -> Result<(), StoreError> {
        let ping = Step::about(Action::Inspect, super::PING_KEY.into());
        let vote = self.vote(&Arc::from([ping]), Delivery::Together).await;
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

    /// Lets the servers that were outvoted catch up, for a short while.
    pub async fn close(&self) {
        let idle = self
            .servers
            .iter()
            .map(|server| server.backlog.acquire_many(BACKLOG));
        let _ = timeout_at(Instant::now() + LINGER, join_all(idle)).await;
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
            (longest > self.max_lease).then(|| {
                StoreError::config(format!(
                    "a lease or minimum hold of {} is longer than the URL's max_lease of {}",
                    humantime::format_duration(longest),
                    humantime::format_duration(self.max_lease),
                ))
            })
        }
    }

    async fn run_allowed(self: &Arc<Self>, steps: Vec<Step>) -> Vec<Outcome> {
        let steps: Arc<[Step]> = steps.into();
        let delivery = match steps.iter().any(|step| step.task.action.acquires()) {
            true => Delivery::Proposing(self.propose_fence()),
            false => Delivery::Together,
        };
        self.forget_fences(&steps);
        let mut vote = self.vote(&steps, delivery).await;
        self.store_fences(&steps, &mut vote).await;
        self.remember_fences(&steps, &vote.verdicts);

        let Vote {
            ballots,
            mut late,
            verdicts,
        } = vote;
        let won = |verdict: &Outcome| matches!(verdict, Outcome::Done | Outcome::Granted(_));
        let won: Vec<_> = verdicts.iter().map(won).collect();
        let repairs = ballots
            .iter()
            .map(|ballot| self.repair(&steps, &won, ballot));
        let _ = timeout_at(Instant::now() + LINGER, join_all(repairs)).await;
        if ballots.len() < self.servers.len() {
            let redlock = self.clone();
            tokio::spawn(async move {
                while let Some(ballot) = late.recv().await {
                    redlock.repair(&steps, &won, &ballot).await;
                }
            });
        }
        verdicts
    }

    /// Asks every server, and returns as soon as each step has a verdict.
    async fn vote(self: &Arc<Self>, steps: &Arc<[Step]>, delivery: Delivery) -> Vote {
        let (sender, mut late) = mpsc::unbounded_channel();
        for server in 0..self.servers.len() {
            let (redlock, steps, sender) = (self.clone(), steps.clone(), sender.clone());
            tokio::spawn(async move {
                let _ = sender.send(redlock.ask(server, &steps, delivery).await);
            });
        }
        drop(sender);
        let servers = self.servers.len();
        let (mut ballots, mut verdicts) = (Vec::with_capacity(servers), Vec::new());
        let mut deadline = None;
        loop {
            let ballot = match deadline {
                Some(deadline) => timeout_at(deadline, late.recv()).await.ok().flatten(),
                None => late.recv().await,
            };
            let Some(ballot) = ballot else { break };
            ballots.push(ballot);
            if ballots.len() <= servers / 2 {
                continue;
            }
            let mut patience = Patience::None;
            verdicts.clear();
            verdicts.extend(steps.iter().enumerate().map(|(step, Step { task, .. })| {
                let ballots = &ballots;
                let (verdict, needs) = Tally {
                    ballots,
                    servers,
                    step,
                }
                .verdict(task.action);
                patience = patience.max(needs);
                verdict
            }));
            match patience {
                Patience::None => break,
                Patience::Brief => deadline = deadline.or(Some(Instant::now() + LINGER)),
                Patience::Full => deadline = None,
            }
        }
        Vote {
            ballots,
            late,
            verdicts,
        }
    }

    async fn ask(&self, server: usize, steps: &[Step], delivery: Delivery) -> Ballot {
        let Server { node, backlog, .. } = &self.servers[server];
        let answer = async {
            let _turn = (backlog.try_acquire())
                .map_err(|_| StoreError::unavailable("a Redlock server is too far behind"))?;
            let Report {
                outcomes, session, ..
            } = node.perform(steps, delivery).await?;
            self.check_independence(server, &session)?;
            Ok((outcomes, self.is_young(&session)))
        };
        let answer: Result<_, StoreError> = answer.await;
        Ballot {
            server,
            is_young: matches!(answer, Ok((_, true))),
            outcomes: answer.map(|(outcomes, _)| outcomes),
        }
    }

    fn check_independence(&self, server: usize, session: &Session) -> Result<(), StoreError> {
        let address = session.connection.address();
        if session.is_clustered {
            return Err(StoreError::config(format!(
                "Redis at {address} is part of a cluster, and Redlock needs independent servers"
            )));
        }
        let facts = session.facts.as_ref();
        let Some(id) = facts.map(|facts| &facts.run_id).filter(|id| !id.is_empty()) else {
            return Ok(());
        };
        let has_it = |server: &Server| locked(&server.run_id).as_ref() == Some(id);
        match self.servers.iter().position(has_it) {
            Some(first) if first != server => Err(StoreError::config(format!(
                "the URL names the server at {address} twice, so it would vote twice"
            ))),
            Some(_) => Ok(()),
            None => {
                *locked(&self.servers[server].run_id) = Some(id.clone());
                Ok(())
            }
        }
    }

    fn propose_fence(&self) -> u64 {
        let fence = self.next_fence.load(Relaxed).max(wall_clock_micros());
        self.next_fence.store(fence + RANGE, Relaxed);
        fence
    }

    /// Makes a majority store each fence that only a minority granted, or takes the grant back.
    async fn store_fences(self: &Arc<Self>, steps: &[Step], vote: &mut Vote) {
        let (ballots, servers) = (&vote.ballots, self.servers.len());
        let (mut indices, mut stamps) = (Vec::new(), Vec::new());
        for (step, verdict) in vote.verdicts.iter().enumerate() {
            if let Outcome::Granted(fences) = verdict
                && !(Tally {
                    ballots,
                    servers,
                    step,
                })
                .is_stored(*fences)
            {
                self.next_fence.fetch_max(fences.first + RANGE, Relaxed);
                indices.push(step);
                stamps.push(steps[step].follow_up(Action::Stamp, fences.first));
            }
        }
        if stamps.is_empty() {
            return;
        }
        let stamped = self.vote(&stamps.into(), Delivery::Together).await;
        for (step, verdict) in indices.into_iter().zip(stamped.verdicts) {
            vote.verdicts[step] = match verdict {
                Outcome::Done => continue,
                Outcome::Missing => Outcome::Failed(StoreError::unavailable(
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

    fn remember_fences(&self, steps: &[Step], verdicts: &[Outcome]) {
        let mut fences = locked(&self.fences);
        for (step, verdict) in steps.iter().zip(verdicts) {
            if let Outcome::Granted(granted) = verdict {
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

    /// Brings one server in line with the verdicts: it gives back votes that won nothing, and is given
    /// the holds that a majority has just renewed. If it failed, its releases are sent again later.
    async fn repair(self: &Arc<Self>, steps: &[Step], won: &[bool], ballot: &Ballot) {
        let Ok(outcomes) = &ballot.outcomes else {
            return self.servers[ballot.server].pending_releases.add(steps);
        };
        let repair = |((step, won), outcome): ((&Step, &bool), &Outcome)| match outcome {
            Outcome::Granted(fences) if !won => Some(step.follow_up(Action::Yield, fences.first)),
            Outcome::Busy(_) if *won => {
                self.renew_soon(&step.key);
                None
            }
            Outcome::Missing if *won && step.task.action == Action::Renew => {
                let fence = *locked(&self.fences).get(&step.owner)?;
                (!step.task.duration.is_zero()).then(|| step.follow_up(Action::Refill, fence))
            }
            _ => None,
        };
        let repairs: Vec<_> = steps
            .iter()
            .zip(won)
            .zip(outcomes)
            .filter_map(repair)
            .collect();
        if !repairs.is_empty() {
            let (redlock, server) = (self.clone(), ballot.server);
            let send = async move { redlock.ask(server, &repairs, Delivery::Together).await };
            let _ = tokio::spawn(send).await;
        }
    }
}

pub(in crate::backend::redis) fn wall_clock_micros() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_micros() as u64
}
