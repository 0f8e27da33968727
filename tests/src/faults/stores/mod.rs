//! The deployments, and how each of them is broken and mended.

mod consensus;
mod kubernetes;
mod mongodb;
mod object;
mod redis;
mod redis_failover;
mod sql;

use std::thread::sleep;
use std::time::Duration;

use self::object::Bucket;
use self::redis::{Redlock, Single};
use self::redis_failover::{Cluster, Replicated, Sentinel};
use self::sql::{Database, WithStandby};
use super::Backend;
use super::links::{LinkFault, Links};
use super::schedule::Blow;
use crate::process::Server;
use crate::proxy::Direction;
use crate::servers::ensemble::{Ensemble, Setup};
use crate::servers::etcd::Etcd;
use crate::servers::kubernetes::Kubernetes;
use crate::servers::mongodb::{MongoDb, Standalone};
use crate::servers::object::Service;
use crate::servers::sql::Engine;
use crate::servers::zookeeper::ZooKeeper;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreFault {
    /// A server is killed, and later started on its files.
    Crash,
    /// A server is suspended.
    Freeze,
    /// The primary or leader is killed, and another takes over.
    CrashLeader,
    /// The primary or leader is suspended, and wakes up to find that it may have been replaced.
    FreezeLeader,
    /// Every server is killed at once.
    Blackout,
    /// An operator replaces a healthy primary.
    Switch,
    /// The leader is cut off from its peers, but not from its clients.
    Isolate,
    /// Slots that are in use move to another shard.
    Reshard,
    /// All data is lost.
    Wipe,
    /// The server runs out of memory, under a policy that evicts keys with a time to live.
    EvictExpiring,
    /// The same, under a policy that evicts any key.
    EvictAny,
    /// A replica drops out, and is promoted without what it has missed since.
    PromoteStale,
    /// The server's wall clock steps forward or back.
    ClockJump,
    /// A fault of the link that all of one server's clients share.
    Link(LinkFault),
}

impl StoreFault {
    /// Whether the store may forget holds, minimum holds and kept values.
    pub fn loses_data(self) -> bool {
        use StoreFault::{ClockJump, EvictAny, PromoteStale, Wipe};
        matches!(self, Wipe | EvictAny | PromoteStale | ClockJump)
    }
}

pub trait Store: Sync {
    /// The ports to which each worker gets links of its own. None, if the servers announce their ports.
    fn ports(&self) -> Vec<u16>;

    /// The URL that leads through these links.
    fn url(&self, ports: &[u16]) -> String;

    fn faults(&self) -> Vec<StoreFault>;

    /// Deals one of its faults, and returns once the store is whole again.
    fn strike(&self, blow: Blow<StoreFault>, links: &Links);

    /// The names of all that it holds, but for what is meant to stay.
    fn names(&self) -> Vec<String>;
}

pub fn start(backend: Backend) -> Box<dyn Store> {
    use StoreFault::{Crash, Freeze, Wipe};
    match backend {
        Backend::Redis => Box::new(Single::start("", &[Crash, Freeze, Wipe])),
        Backend::Evicting => Box::new(Single::start_evicting()),
        // This layout's fences do not survive a wipe.
        Backend::Redisson => Box::new(Single::start("?layout=redisson", &[Crash, Freeze])),
        Backend::Recipe
        | Backend::BlindRelease
        | Backend::RetakingRenewal
        | Backend::ReusedFence => Box::new(Single::start("", &[])),
        Backend::Replica => Box::new(Replicated::start(Replicated::FAULTS)),
        Backend::RecipeFailover => Box::new(Replicated::start(&[StoreFault::CrashLeader])),
        Backend::Sentinel => Box::new(Sentinel::start()),
        Backend::Cluster => Box::new(Cluster::start()),
        Backend::Redlock => Box::new(Redlock::start()),
        Backend::Postgres => Box::new(Database::start(Engine::Postgres)),
        Backend::Standby => Box::new(WithStandby::start()),
        Backend::Pgbouncer => Box::new(Database::start(Engine::PgBouncer)),
        Backend::Mysql => Box::new(Database::start(Engine::MySql)),
        Backend::Sqlite => Box::new(Database::start(Engine::Sqlite)),
        Backend::Kubernetes => Box::new(Kubernetes::start(Setup::THREE)),
        Backend::Etcd => Box::new(Etcd::start(Setup::THREE)),
        Backend::Zookeeper => Box::new(ZooKeeper::start(Setup::THREE)),
        Backend::Minio => Box::new(Bucket::start(Service::Minio, &[Crash, Freeze])),
        // It keeps its blobs in memory.
        Backend::Azurite => Box::new(Bucket::start(Service::Azurite, &[Freeze])),
        Backend::Mongodb => Box::new(MongoDb::start(Setup::THREE)),
        Backend::Mongod => Box::new(Standalone::start(&[])),
    }
}

/// The faults of a server's shared link, one of each kind so that they do not crowd out the others.
const LINK_FAULTS: [StoreFault; 4] = [
    StoreFault::Link(LinkFault::Delay(Direction::Both)),
    StoreFault::Link(LinkFault::Silence(Direction::Requests)),
    StoreFault::Link(LinkFault::Swallow(Direction::Replies)),
    StoreFault::Link(LinkFault::Cut),
];

fn freeze(server: &Server, length: Duration) {
    server.freeze();
    sleep(length);
    server.thaw();
}

/// Kills a server, and leaves it down for a while.
fn crash(server: &Server, length: Duration) {
    server.kill();
    sleep(length);
}

fn pick<T>(candidates: &[T], blow: Blow<StoreFault>) -> &T {
    &candidates[blow.target % candidates.len()]
}
