//! A Redis Cluster of three primaries.

use std::thread;
use std::time::Duration;

use redis::Value;

use super::server::INTERNAL_PASSWORD;
use super::{RedisConfig, RedisServer};
use crate::process::{free_port, wait_until};

const PRIMARIES: usize = 3;
const SLOTS: usize = 16384;

/// A cluster. Its methods ask the nodes that run, so use none of them while a node is frozen.
#[derive(Debug)]
pub struct RedisCluster {
    /// The three first primaries, then their replicas: node `i` starts in the shard of node `i % 3`.
    pub nodes: Vec<RedisServer>,
    config: RedisConfig,
}

impl RedisCluster {
    /// Starts three primaries with a third of the slots each, and this many replicas of each.
    pub fn start(config: &RedisConfig, replicas: usize) -> Self {
        let (nodes, bus_ports): (Vec<_>, Vec<_>) = (0..PRIMARIES * (1 + replicas))
            .map(|_| start_node(config))
            .unzip();
        for (index, node) in nodes.iter().enumerate() {
            node.call::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        }
        for (shard, node) in nodes[..PRIMARIES].iter().enumerate() {
            let first = (shard * SLOTS / PRIMARIES).to_string();
            let last = ((shard + 1) * SLOTS / PRIMARIES - 1).to_string();
            node.call::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]);
        }
        // Every pair meets, since gossip would take seconds.
        for (index, (node, bus_port)) in nodes.iter().zip(bus_ports).enumerate() {
            let (port, bus_port) = (node.port().to_string(), bus_port.to_string());
            for other in &nodes[..index] {
                other.call::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus_port]);
            }
        }
        for (index, node) in nodes.iter().enumerate().skip(PRIMARIES) {
            let primary = id(&nodes[index % PRIMARIES]);
            wait_until("a replica to meet its primary", || {
                node.try_call::<()>(&["CLUSTER", "REPLICATE", &primary])
                    .is_ok()
            });
        }
        let cluster = Self {
            nodes,
            config: config.clone(),
        };
        cluster.wait_until_settled();
        cluster
    }

    /// A `redis+cluster://` or `rediss+cluster://` URL that names the three first primaries.
    pub fn url(&self) -> String {
        let seeds = self.nodes[..PRIMARIES].iter().map(RedisServer::port);
        self.config
            .url("redis+cluster", &seeds.collect::<Vec<_>>(), "")
    }

    /// The slot of a stored name, prefix included.
    pub fn slot_of(&self, name: &str) -> u16 {
        self.any_node().call(&["CLUSTER", "KEYSLOT", name])
    }

    /// The primary of a slot, in the view of one running node.
    pub fn primary_of(&self, slot: u16) -> &RedisServer {
        let ranges: Vec<Vec<Value>> = self.any_node().call(&["CLUSTER", "SLOTS"]);
        let port = ranges.iter().find_map(|range| match &range[..] {
            [
                Value::Int(first),
                Value::Int(last),
                Value::Array(primary),
                ..,
            ] if (*first..=*last).contains(&slot.into()) => primary.get(1),
            _ => None,
        });
        let serves = |node: &&RedisServer| port == Some(&Value::Int(node.port().into()));
        self.nodes.iter().find(serves).expect("a node has the slot")
    }

    /// A running replica of `primary`.
    pub fn replica_of(&self, primary: &RedisServer) -> &RedisServer {
        let port = Some(primary.port().to_string());
        self.running()
            .find(|node| node.info("master_port") == port)
            .expect("the primary has a replica")
    }

    /// Has a replica take over from `primary` while it runs, as an operator would, and returns it.
    pub fn fail_over(&self, primary: &RedisServer) -> &RedisServer {
        let replica = self.replica_of(primary);
        replica.call::<()>(&["CLUSTER", "FAILOVER"]);
        wait_until("the replica to take over", || replica.is_primary());
        replica
    }

    /// Waits until every running node serves, every replica follows, and all know each other's roles.
    pub fn wait_until_settled(&self) {
        wait_until("the cluster to settle", || {
            let replicas = self.running().filter(|node| !node.is_primary()).count();
            self.running().all(|node| {
                let state: String = node.call(&["CLUSTER", "INFO"]);
                let view: String = node.call(&["CLUSTER", "NODES"]);
                let seen = view.lines().filter(|line| line.contains("slave "));
                state.contains("cluster_state:ok") && seen.count() == replicas
            })
        });
        for replica in self.running().filter(|node| !node.is_primary()) {
            replica.wait_until_following();
        }
        for primary in self.running().filter(|node| node.is_primary()) {
            let port = Some(primary.port().to_string());
            let replicas = self
                .running()
                .filter(|node| node.info("master_port") == port);
            primary.wait_for_replicas(replicas.count());
        }
    }

    /// Moves a slot to another primary as resharding tools do, one key at a time with `pause` after each.
    pub fn move_slot(&self, slot: u16, to: &RedisServer, pause: Duration) {
        let migration = self.begin_migration(slot, to);
        thread::sleep(pause);
        while let Some(name) = migration.names().first() {
            migration.move_key(name);
            thread::sleep(pause);
        }
        migration.finish();
    }

    /// Opens the migration of a slot, and moves nothing yet.
    pub fn begin_migration<'a>(&'a self, slot: u16, to: &'a RedisServer) -> Migration<'a> {
        let from = self.primary_of(slot);
        let slot = slot.to_string();
        to.call::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
        from.call::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
        Migration {
            cluster: self,
            slot,
            from,
            to,
        }
    }

    /// The names of all keys on the running primaries.
    pub fn keys(&self) -> Vec<String> {
        let primaries = self.running().filter(|node| node.is_primary());
        primaries.flat_map(RedisServer::keys).collect()
    }

    fn running(&self) -> impl Iterator<Item = &RedisServer> {
        self.nodes.iter().filter(|node| node.process().is_running())
    }

    fn any_node(&self) -> &RedisServer {
        self.running().next().expect("a node runs")
    }
}

/// A slot on its way from one primary to another.
#[derive(Debug)]
pub struct Migration<'a> {
    cluster: &'a RedisCluster,
    slot: String,
    from: &'a RedisServer,
    to: &'a RedisServer,
}

impl Migration<'_> {
    /// The names that have yet to move.
    pub fn names(&self) -> Vec<Vec<u8>> {
        self.from
            .call(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "1000"])
    }

    /// Moves one key, if it still exists.
    pub fn move_key(&self, name: &[u8]) {
        redis::cmd("MIGRATE")
            .arg(("127.0.0.1", self.to.port(), "", 0, 60_000))
            .arg(("AUTH2", "admin", INTERNAL_PASSWORD, "KEYS", name))
            .exec(&mut self.from.connection())
            .expect("migrate a key");
    }

    /// Moves what is left, and gives the slot to its new primary.
    pub fn finish(self) {
        while let Some(name) = self.names().first() {
            self.move_key(name);
        }
        let command = ["CLUSTER", "SETSLOT", &self.slot, "NODE", &id(self.to)];
        self.to.call::<()>(&command);
        for node in self.cluster.running().filter(|node| node.is_primary()) {
            node.call::<()>(&command);
        }
    }
}

fn start_node(config: &RedisConfig) -> (RedisServer, u16) {
    let node = RedisServer::prepare("cluster node", config);
    let bus_port = free_port();
    let transport = if config.certs.is_some() { "tls-" } else { "" };
    let timeout = config.failure_timeout.as_millis();
    node.launch_store(&format!(
        "cluster-enabled yes
         cluster-port {bus_port}
         cluster-announce-ip 127.0.0.1
         cluster-announce-{transport}port {port}
         cluster-announce-bus-port {bus_port}
         cluster-node-timeout {timeout}
         cluster-replica-validity-factor 0
         cluster-allow-replica-migration no",
        port = node.port(),
    ));
    (node, bus_port)
}

fn id(node: &RedisServer) -> String {
    node.call(&["CLUSTER", "MYID"])
}
