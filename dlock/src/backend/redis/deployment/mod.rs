//! The ways in which servers are arranged, behind one way to run steps.

mod cluster;
mod redlock;
mod sentinel;
mod survey;

use std::sync::Arc;

use self::cluster::Cluster;
use self::redlock::Redlock;
pub(super) use self::redlock::wall_clock_micros;
use self::sentinel::Sentinels;
use super::Shared;
use super::config::Topology;
use super::node::{Delivery, Location, Node};
use super::step::{Answer, Step};
use crate::backend::{Confirmation, Epoch, StoreError, StoreErrorKind};

/// The key that a ping reads, to prove that this user may reach the prefix.
const PING_KEY: &str = "dlock:ping";

pub(super) enum Deployment {
    /// One server, or the primary that Sentinel names.
    Primary(Arc<Node>),
    Cluster(Arc<Cluster>),
    Redlock(Arc<Redlock>),
}

impl Deployment {
    pub async fn connect(shared: &Arc<Shared>, topology: &Topology) -> Result<Self, StoreError> {
        let primary = |location| Node::new(shared, location, String::new(), None);
        Ok(match topology {
            Topology::Server(address) => {
                let node = primary(Location::Fixed(address.clone()));
                match node.session().await?.is_clustered {
                    true => Self::Cluster(Cluster::connect(shared, vec![address.clone()]).await?),
                    false => Self::Primary(node),
                }
            }
            Topology::Sentinel {
                sentinels,
                name,
                login,
            } => {
                let sentinels =
                    Sentinels::new(shared, sentinels.clone(), name.clone(), login.clone());
                Self::Primary(primary(Location::Supervised(Box::new(sentinels))))
            }
            Topology::Cluster(seeds) => {
                Self::Cluster(Cluster::connect(shared, seeds.clone()).await?)
            }
            Topology::Redlock { servers, max_lease } => {
                Self::Redlock(Redlock::new(shared, servers.clone(), *max_lease))
            }
        })
    }

    /// Gives one answer for each step.
    pub async fn run(&self, steps: Vec<Step>) -> Result<Vec<Answer>, StoreError> {
        let (outcomes, confirmation) = match self {
            Self::Primary(node) => {
                let report = node.perform(&steps, Delivery::Together).await?;
                let confirmation = report.confirmation(0);
                (report.outcomes, confirmation)
            }
            Self::Cluster(cluster) => (cluster.run(steps).await, None),
            Self::Redlock(redlock) => (redlock.run(steps).await?, None),
        };
        let answer = |outcome| Answer {
            outcome,
            confirmation,
        };
        Ok(outcomes.into_iter().map(answer).collect())
    }

    pub async fn confirm(&self, epoch: Epoch) -> Result<Confirmation, StoreError> {
        let confirmation = match self {
            Self::Primary(node) => node.confirm().await?.confirmation(epoch.shard),
            Self::Cluster(_) | Self::Redlock(_) => None,
        };
        confirmation.ok_or_else(|| StoreError::unsupported("this store has no grace period"))
    }

    pub async fn close(&self) {
        if let Self::Redlock(redlock) = self {
            redlock.close().await;
        }
    }

    fn nodes(&self) -> Vec<Arc<Node>> {
        match self {
            Self::Primary(node) => vec![node.clone()],
            Self::Cluster(cluster) => cluster.primaries(),
            Self::Redlock(redlock) => redlock.nodes(),
        }
    }
}

/// Of several servers' failures, one that will not pass by itself, or else the first.
fn most_telling(failures: Vec<StoreError>) -> StoreError {
    let will_pass = |error: &StoreError| error.kind() == StoreErrorKind::Unavailable;
    failures
        .into_iter()
        .min_by_key(will_pass)
        .unwrap_or_else(StoreError::timed_out)
}
