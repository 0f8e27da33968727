//! The ways in which servers are arranged, behind one way to run steps.

mod cluster;
mod redlock;
mod sentinel;
mod survey;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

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
                Self::Redlock(Redlock::new(shared, servers.clone(), *max_lease)?)
            }
        })
    }

    /// Gives one answer for each step.
    pub async fn run(&self, steps: Vec<Step>) -> Result<Vec<Answer>, StoreError> {
        match self {
            Self::Primary(node) => {
                let report = node.perform(&steps, Delivery::Together).await?;
                let confirmation = report.confirmation(0);
                Ok(report.into_answers(confirmation))
            }
            // Boxed, or one server's requests would be as large as these.
            Self::Cluster(cluster) => Ok(Box::pin(cluster.run(steps)).await),
            Self::Redlock(redlock) => Box::pin(redlock.run(steps)).await,
        }
    }

    pub async fn confirm(&self, epoch: Epoch) -> Result<Confirmation, StoreError> {
        match self {
            Self::Primary(node) => (node.confirm().await?.confirmation(epoch.shard))
                .ok_or_else(|| StoreError::unsupported("this store has no grace period")),
            Self::Cluster(cluster) => cluster.confirm(epoch).await,
            Self::Redlock(redlock) => redlock.confirm(epoch).await,
        }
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

/// Confirms nothing, and has the epoch's holds renewed.
fn renew_instead(epoch: Epoch) -> Confirmation {
    let id = fastrand::u64(..);
    Confirmation::new(Epoch { id, ..epoch }, Duration::ZERO)
}

/// An epoch's id that changes when either part does.
fn combine_ids(first: u64, second: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((first, second))
}

/// How long a supervisor relies on its last verdict on a primary. A confirmation is only as fresh as that
/// verdict, so trust must end early in the grace period.
fn verdict_lifetime(is_trusted: bool, grace: Duration) -> Duration {
    const LONGEST: Duration = Duration::from_secs(1);
    let trust = if grace.is_zero() {
        LONGEST
    } else {
        LONGEST.min(grace / 5)
    };
    if is_trusted { trust } else { trust / 4 }
}

/// Of several servers' failures, one that will not pass by itself, or else the first.
fn most_telling(failures: Vec<StoreError>) -> StoreError {
    let will_pass = |error: &StoreError| error.kind() == StoreErrorKind::Unavailable;
    failures
        .into_iter()
        .min_by_key(will_pass)
        .unwrap_or_else(StoreError::timed_out)
}
