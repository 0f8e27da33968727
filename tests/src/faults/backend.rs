//! What can be run.

use std::fmt;

use clap::ValueEnum;
use dlock::Mode;

use super::links::LinkFault;
use crate::proxy::Direction;

/// A store, and the client that locks on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Backend {
    /// One Redis with an append-only file, which is also wiped.
    Redis,
    /// One Redis that is driven to evict keys.
    Evicting,
    /// A Redis primary that fails over to its lagging replica.
    Replica,
    /// Redis under three Sentinels.
    Sentinel,
    /// A Redis Cluster of three shards with a replica each.
    Cluster,
    /// Three independent Redis nodes that keep nothing over a restart.
    Redlock,
    /// One Redis with an append-only file, in Redisson's layout.
    Redisson,
    /// PostgreSQL.
    Postgres,
    /// PostgreSQL that fails over to an asynchronous standby.
    Standby,
    /// PostgreSQL behind PgBouncer in transaction mode.
    Pgbouncer,
    /// MariaDB or MySQL.
    Mysql,
    /// A SQLite file.
    Sqlite,
    /// A Kubernetes API server on three etcd members.
    Kubernetes,
    /// Three etcd members.
    Etcd,
    /// Three ZooKeeper members.
    Zookeeper,
    /// One MinIO, as S3.
    Minio,
    /// Azurite, as Azure Blob Storage.
    Azurite,
    /// A MongoDB replica set of three.
    Mongodb,
    /// One MongoDB server.
    Mongod,
    /// The plain `SET NX PX` recipe on one Redis, where it is sound.
    Recipe,
    /// Must fail: the recipe on a primary that fails over.
    RecipeFailover,
    /// Must fail: the recipe with a release that does not check the owner.
    BlindRelease,
    /// Must fail: the recipe with a renewal that retakes the key.
    RetakingRenewal,
    /// Must fail: the recipe with a fence that is now and then given twice.
    ReusedFence,
}

impl Backend {
    /// dlock's own backends.
    pub fn real() -> impl Iterator<Item = Self> {
        (Self::value_variants().iter().copied()).filter(|backend| !backend.is_recipe())
    }

    /// Whether it is the recipe, which is there to test the checker.
    pub(super) fn is_recipe(self) -> bool {
        use Backend::*;
        matches!(
            self,
            Recipe | RecipeFailover | BlindRelease | RetakingRenewal | ReusedFence
        )
    }

    /// Whether clients judge expiry, with no grace period. Their wall clocks are then set hours apart.
    pub(super) fn is_record_store(self) -> bool {
        use Backend::*;
        matches!(self, Kubernetes | Minio | Azurite | Mongodb | Mongod)
    }

    pub(super) fn link_faults(self) -> &'static [LinkFault] {
        match self {
            // This flaw shows only when a renewal arrives late, which the full mix takes a while to cause.
            Self::RetakingRenewal => &[LinkFault::Silence(Direction::Requests)],
            _ => &LinkFault::ALL,
        }
    }

    pub(super) fn supports(self, mode: Mode) -> bool {
        match mode {
            Mode::Exclusive => true,
            _ if self.is_recipe() || self == Self::Redisson => false,
            Mode::Shared => true,
            Mode::Counted { .. } => self != Self::Redlock,
            _ => false,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            self.to_possible_value()
                .expect("none is skipped")
                .get_name(),
        )
    }
}
