//! Redis with replicas that take over: by hand, under Sentinel, and in a Cluster.

use std::thread::sleep;

use super::StoreFault::{
    Crash, CrashLeader, Freeze, FreezeLeader, Link, PromoteStale, Reshard, Switch, Wipe,
};
use super::redis::{persistent, strike_server};
use super::{Blow, LINK_FAULTS, Links, Store, StoreFault, pick};
use crate::faults::LEASE;
use crate::faults::history::Key;
use crate::process::wait_until;
use crate::proxy::Direction;
use crate::servers::redis::{
    RedisCluster, RedisConfig, RedisSentinel, RedisServer, ReplicatedRedis,
};

fn self_healing() -> RedisConfig {
    // A replica may take over however long ago it last heard from its primary.
    let config = persistent().set("cluster-replica-validity-factor 0");
    config.proxied().failure_timeout(LEASE)
}

/// Long enough that a long fault ends in a failover.
fn prolonged(blow: Blow<StoreFault>) -> Blow<StoreFault> {
    let length = blow.length * 2;
    Blow { length, ..blow }
}

/// Long enough that a primary's clients often stop waiting for its replica.
fn outlasting_patience(blow: Blow<StoreFault>) -> Blow<StoreFault> {
    let length = LEASE + blow.length * 3 / 2;
    Blow { length, ..blow }
}

/// The primary goes on for a while without its replicas, which stay up and so can be promoted.
fn strand_replicas_and_die(primary: &RedisServer, blow: Blow<StoreFault>) {
    primary.shut_out_replicas();
    sleep(outlasting_patience(blow).length);
    primary.process().kill();
}

pub struct Replicated {
    pair: ReplicatedRedis,
    faults: &'static [StoreFault],
}

impl Replicated {
    pub const FAULTS: &[StoreFault] = &[CrashLeader, PromoteStale, Freeze, FreezeLeader];

    pub fn start(faults: &'static [StoreFault]) -> Self {
        let pair = ReplicatedRedis::start_with_faulty_link(&RedisConfig::default());
        Self { pair, faults }
    }

    /// The primary of the moment, and the replica.
    fn roles(&self) -> (&RedisServer, &RedisServer) {
        match self.pair.primary.is_primary() {
            true => (&self.pair.primary, &self.pair.replica),
            false => (&self.pair.replica, &self.pair.primary),
        }
    }

    /// The replica falls behind, and is then promoted without what it missed.
    fn fail_over(&self, blow: Blow<StoreFault>, links: &Links) {
        let ((old, new), replication) = (self.roles(), self.pair.replication());
        match blow.fault {
            // The primary then sees no replica, and has none to wait for.
            PromoteStale => replication.refuse(),
            _ => replication.silence(Direction::Both),
        }
        sleep(blow.length);
        old.process().kill();
        replication.refuse();
        new.call::<()>(&["REPLICAOF", "NO", "ONE"]);
        links.retarget(new.port());

        replication.retarget(new.port());
        replication.heal();
        old.restart();
        old.call::<()>(&["REPLICAOF", "127.0.0.1", &replication.port().to_string()]);
        old.wait_until_following();
        new.wait_for_replicas(1);
    }
}

impl Store for Replicated {
    fn ports(&self) -> Vec<u16> {
        vec![self.pair.primary.port()]
    }

    fn url(&self, ports: &[u16]) -> String {
        self.pair.primary.url_at(ports[0])
    }

    fn faults(&self) -> Vec<StoreFault> {
        self.faults.to_vec()
    }

    fn strike(&self, blow: Blow<StoreFault>, links: &Links) {
        match blow.fault {
            CrashLeader => self.fail_over(blow, links),
            PromoteStale => self.fail_over(prolonged(blow), links),
            FreezeLeader => strike_server(self.roles().0, blow),
            _ => strike_server(self.roles().1, blow),
        }
    }

    fn names(&self) -> Vec<String> {
        self.roles().0.keys()
    }
}

pub struct Sentinel(RedisSentinel);

impl Sentinel {
    pub fn start() -> Self {
        Self(RedisSentinel::start(&self_healing(), 2))
    }
}

impl Store for Sentinel {
    fn ports(&self) -> Vec<u16> {
        Vec::new()
    }

    fn url(&self, _: &[u16]) -> String {
        self.0.url()
    }

    fn faults(&self) -> Vec<StoreFault> {
        let own = [
            Crash,
            CrashLeader,
            Freeze,
            FreezeLeader,
            Switch,
            PromoteStale,
            Wipe,
        ];
        [&own[..], &LINK_FAULTS].concat()
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        let Self(deployment) = self;
        match blow.fault {
            Link(fault) => fault.strike(&[deployment.primary().link()], blow.length),
            Switch => _ = deployment.fail_over(),
            Wipe => deployment.primary().call(&["FLUSHALL"]),
            Freeze => {
                let replicas =
                    Vec::from_iter(deployment.servers.iter().filter(|it| !it.is_primary()));
                strike_server(
                    replicas[blow.target % replicas.len()],
                    outlasting_patience(blow),
                );
            }
            PromoteStale => {
                let old = deployment.primary();
                strand_replicas_and_die(old, blow);
                deployment.wait_for_failover(old);
                old.restart();
            }
            CrashLeader | FreezeLeader => strike_server(deployment.primary(), prolonged(blow)),
            _ => {
                let all = Vec::from_iter(deployment.servers.iter().chain(&deployment.sentinels));
                let server = *pick(&all, blow);
                strike_server(server, blow);
            }
        }
        deployment.wait_until_settled();
    }

    fn names(&self) -> Vec<String> {
        self.0.primary().keys()
    }
}

pub struct Cluster(RedisCluster);

impl Cluster {
    pub fn start() -> Self {
        Self(RedisCluster::start(&self_healing(), 1))
    }

    /// Moves the slots of some contended keys to `to`. A shard never loses its last slot, since most stay.
    fn reshard(&self, to: &RedisServer, blow: Blow<StoreFault>) {
        for key in (0..4).map(|step| Key(((blow.target + 4 * step) % 17) as u16)) {
            let slot = self.0.slot_of(&format!("lock:{key}"));
            if self.0.primary_of(slot).port() != to.port() {
                self.0.move_slot(slot, to, blow.length / 10);
            }
        }
    }
}

impl Store for Cluster {
    fn ports(&self) -> Vec<u16> {
        Vec::new()
    }

    fn url(&self, _: &[u16]) -> String {
        self.0.url()
    }

    fn faults(&self) -> Vec<StoreFault> {
        let own = [
            Crash,
            CrashLeader,
            Freeze,
            FreezeLeader,
            Switch,
            Reshard,
            Reshard,
            PromoteStale,
            Wipe,
        ];
        [&own[..], &LINK_FAULTS].concat()
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        let Self(cluster) = self;
        let primaries = Vec::from_iter(cluster.nodes.iter().filter(|node| node.is_primary()));
        let primary = *pick(&primaries, blow);
        match blow.fault {
            Link(fault) => fault.strike(&[primary.link()], blow.length),
            Switch => _ = cluster.fail_over(primary),
            Wipe => primary.call(&["FLUSHALL"]),
            Freeze => strike_server(cluster.replica_of(primary), outlasting_patience(blow)),
            PromoteStale => {
                let replica = cluster.replica_of(primary);
                strand_replicas_and_die(primary, blow);
                wait_until("the replica to take over", || replica.is_primary());
                primary.restart();
            }
            Reshard => self.reshard(primary, blow),
            CrashLeader | FreezeLeader => strike_server(primary, prolonged(blow)),
            _ => strike_server(cluster.replica_of(primary), blow),
        }
        cluster.wait_until_settled();
    }

    fn names(&self) -> Vec<String> {
        self.0.keys()
    }
}
