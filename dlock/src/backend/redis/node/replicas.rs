//! Waiting for replicas, so that a failover forgets nothing that a client was told.
//!
//! Acknowledgements also show that no replica has been promoted. So a write needs at least one, for as long
//! as a replica that has given any stays connected, unless a supervisor can vouch for the primary instead.

use std::time::{Duration, Instant};

use super::facts::ReplicaCounts;
use crate::backend::StoreError;
use crate::backend::redis::resp::{Command, command};
use crate::backend::redis::transport::Connection;

/// `WAIT` stalls its connection, so all the batches in flight must fit in one request's time-out.
const WAIT_MILLIS: u32 = 400;
const PROBE_MILLIS: &str = "100";
/// How long a replica that missed a `WAIT` is left out. By then `INFO` shows whether it is silent.
const LAG_TIME: Duration = Duration::from_secs(4);

pub(super) struct Replicas {
    pinned: Option<usize>,
    pub counts: ReplicaCounts,
    /// Whether a write that no replica acknowledges is left for a supervisor to judge.
    pub may_go_alone: bool,
    /// How many kept up when some did not, and when that was.
    keeping_up: Option<(usize, Instant)>,
    pub can_wait: bool,
    last: Acks,
}

/// How many replicas have acknowledged a write.
#[derive(Clone, Copy, Debug)]
pub(in crate::backend::redis) struct Acks {
    pub replicas: usize,
    /// When that number last fell.
    pub since: Instant,
    /// How many could have.
    pub connected: usize,
}

impl Replicas {
    pub fn new(pinned: Option<usize>, counts: ReplicaCounts) -> Self {
        Self {
            pinned,
            counts,
            may_go_alone: false,
            keeping_up: None,
            can_wait: true,
            last: Acks {
                replicas: counts.connected,
                since: Instant::now(),
                connected: counts.connected,
            },
        }
    }

    /// All that answer, since any may be the one that is promoted.
    pub fn to_wait_for(&self) -> usize {
        let answering = self.counts.connected - self.counts.silent;
        let likely = match (self.pinned, self.keeping_up) {
            (Some(pinned), _) => pinned,
            _ if !self.can_wait => 0,
            (_, Some((count, since))) if since.elapsed() < LAG_TIME => count.min(answering),
            _ => answering,
        };
        likely.max(self.required())
    }

    /// For when nobody vouches for the primary, so that only its replicas can.
    pub fn wait_for_all_again(&mut self) {
        self.keeping_up = None;
    }

    /// The fewest that must acknowledge a write.
    pub fn required(&self) -> usize {
        match self.may_go_alone {
            true => self.pinned.unwrap_or(0),
            false => self.required_without_supervisor(),
        }
    }

    pub fn required_without_supervisor(&self) -> usize {
        let needs_one = self.can_wait && self.counts.connected > 0;
        self.pinned.unwrap_or(needs_one.into())
    }

    pub fn record(&mut self, confirmed: usize, awaited: usize) -> Acks {
        if confirmed < awaited {
            self.keeping_up = Some((confirmed, Instant::now()));
        }
        if confirmed < self.last.replicas {
            self.last.since = Instant::now();
        }
        self.last.replicas = confirmed;
        self.last.connected = self.counts.connected.max(confirmed);
        self.last
    }
}

pub(super) fn wait_command(replicas: usize) -> Command {
    let mut wait = command(&["WAIT"]);
    wait.number(replicas).number(WAIT_MILLIS);
    wait
}

/// Counts the replicas of a server that has no `INFO`.
pub(super) async fn probe(connection: &Connection) -> Result<ReplicaCounts, StoreError> {
    let [reply] = connection
        .ask([command(&["WAIT", "1", PROBE_MILLIS])])
        .await?;
    Ok(ReplicaCounts {
        connected: connection.expect(reply).unwrap_or(0),
        silent: 0,
    })
}
