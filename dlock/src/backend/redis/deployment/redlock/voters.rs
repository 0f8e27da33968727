//! The servers, and how steps are put to all of them at once.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout_at};

use super::pending::PendingReleases;
use super::tally::{Ballot, Patience, Tally};
use crate::backend::StoreError;
use crate::backend::redis::config::Address;
use crate::backend::redis::node::{Delivery, Location, Node, Report, Session};
use crate::backend::redis::step::{Step, StepOutcome};
use crate::backend::redis::{Shared, locked};

/// How long a verdict that is already safe waits for the remaining servers.
pub(super) const LINGER: Duration = Duration::from_millis(200);
/// The most requests that one slow server may have outstanding.
const BACKLOG: u32 = 256;

pub(super) struct Voters {
    pub servers: Vec<Server>,
    pub max_lease: Duration,
}

pub(super) struct Server {
    pub node: Arc<Node>,
    pub pending_releases: Arc<PendingReleases>,
    backlog: Semaphore,
    run_id: Mutex<Option<String>>,
}

/// The answers so far to one list of steps, and those still to come.
pub(super) struct Vote {
    pub ballots: Vec<Ballot>,
    pub late: mpsc::UnboundedReceiver<Ballot>,
    pub verdicts: Vec<StepOutcome>,
}

impl Voters {
    pub fn new(shared: &Arc<Shared>, servers: Vec<Address>, max_lease: Duration) -> Arc<Self> {
        let server = |address| {
            let node = Node::new(shared, Location::Fixed(address), String::new(), None);
            Server {
                pending_releases: PendingReleases::new(node.clone(), max_lease),
                node,
                backlog: Semaphore::new(BACKLOG as usize),
                run_id: Mutex::default(),
            }
        };
        let servers = servers.into_iter().map(server).collect();
        Arc::new(Self { servers, max_lease })
    }

    /// Whether the server started so recently that it may have forgotten a lease that is still running.
    pub fn is_young(&self, session: &Session) -> bool {
        let facts = session.facts.as_ref();
        let uptime = facts.map_or(Duration::ZERO, |facts| facts.uptime);
        uptime + session.opened.elapsed() < self.max_lease
    }

    /// Lets the servers that were outvoted catch up, for a short while.
    pub async fn drain(&self) {
        let idle = (self.servers.iter()).map(|server| server.backlog.acquire_many(BACKLOG));
        let _ = timeout_at(Instant::now() + LINGER, join_all(idle)).await;
    }

    pub fn tally<'a>(&self, ballots: &'a [Ballot], step: usize) -> Tally<'a> {
        Tally {
            ballots,
            servers: self.servers.len(),
            step,
        }
    }

    /// Asks every server, and returns as soon as each step has a verdict.
    pub async fn vote(self: &Arc<Self>, steps: &Arc<[Step]>, delivery: Delivery) -> Vote {
        let (sender, mut late) = mpsc::unbounded_channel();
        let servers = self.servers.len();
        for server in 0..servers {
            let (voters, steps, sender) = (self.clone(), steps.clone(), sender.clone());
            tokio::spawn(async move {
                let _ = sender.send(voters.ask(server, &steps, delivery).await);
            });
        }
        drop(sender);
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
            verdicts.extend(steps.iter().enumerate().map(|(index, step)| {
                let (verdict, needs) = self.tally(&ballots, index).verdict(step.task.action);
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

    pub async fn ask(&self, server: usize, steps: &[Step], delivery: Delivery) -> Ballot {
        let Server { node, backlog, .. } = &self.servers[server];
        let answer = async {
            let _turn = (backlog.try_acquire())
                .map_err(|_| StoreError::unavailable("a Redlock server is too far behind"))?;
            let report = node.perform(steps, delivery).await?;
            self.check_independence(server, &report.session)?;
            Ok(report)
        };
        let report: Result<Report, StoreError> = answer.await;
        Ballot {
            server,
            is_young: (report.as_ref()).is_ok_and(|report| self.is_young(&report.session)),
            epoch: report.as_ref().ok().and_then(|report| report.epoch),
            outcomes: report.map(|report| report.outcomes),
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
}
