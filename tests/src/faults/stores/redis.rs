//! Redis with no failover: one server, and Redlock's nodes.

use std::fs;
use std::thread::sleep;

use super::{Blow, Links, Store, StoreFault, crash, freeze, pick};
use crate::faults::LEASE;
use crate::servers::redis::{RedisConfig, RedisServer, RedlockNodes, with_parameters};

/// A limit on memory that locks alone never reach.
const ROOMY: &str = "100mb";

/// Every write reaches the operating system before its reply, and so survives a kill.
pub fn persistent() -> RedisConfig {
    let config = RedisConfig::default().set("appendonly yes");
    config.set("appendfsync no")
}

/// Deals a crash or a freeze.
pub fn strike_server(server: &RedisServer, blow: Blow<StoreFault>) {
    match blow.fault {
        StoreFault::Freeze | StoreFault::FreezeLeader => freeze(server.process(), blow.length),
        _ => {
            crash(server.process(), blow.length);
            server.restart();
        }
    }
}

pub struct Single {
    server: RedisServer,
    query: &'static str,
    faults: &'static [StoreFault],
}

impl Single {
    pub fn start(query: &'static str, faults: &'static [StoreFault]) -> Self {
        let server = RedisServer::start_with(&persistent());
        Self {
            server,
            query,
            faults,
        }
    }

    pub fn start_evicting() -> Self {
        let config = RedisConfig::default().set(format!("maxmemory {ROOMY}"));
        Self {
            server: RedisServer::start_with(&config.set("maxmemory-policy volatile-lru")),
            query: "",
            faults: &[StoreFault::EvictExpiring, StoreFault::EvictAny],
        }
    }

    /// Fills the server with a cache's entries, so that it evicts until the blow is over.
    fn evict(&self, policy: &str, blow: Blow<StoreFault>) {
        let configure = |name, value: &str| self.server.call::<()>(&["CONFIG", "SET", name, value]);
        let used: usize = self.server.info("used_memory").unwrap().parse().unwrap();
        let (mut cache, entry) = (self.server.connection(), "x".repeat(50_000));
        configure("maxmemory-policy", policy);
        configure("maxmemory", &(used + 10 * entry.len()).to_string());

        let names = Vec::from_iter((0..200).map(|index| format!("cache:{index}")));
        for name in &names {
            // With nothing left to evict, the server refuses the write.
            let _ = redis::cmd("SETEX")
                .arg((name, 600, &entry))
                .exec(&mut cache);
            sleep(blow.length / names.len() as u32);
        }
        configure("maxmemory", ROOMY);
        redis::cmd("DEL")
            .arg(names)
            .exec(&mut cache)
            .expect("empty the cache");
    }
}

impl Store for Single {
    fn ports(&self) -> Vec<u16> {
        vec![self.server.port()]
    }

    fn url(&self, ports: &[u16]) -> String {
        self.server.url_at(ports[0]) + self.query
    }

    fn faults(&self) -> Vec<StoreFault> {
        self.faults.to_vec()
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        match blow.fault {
            StoreFault::Wipe if blow.target.is_multiple_of(2) => self.server.call(&["FLUSHALL"]),
            StoreFault::Wipe => {
                let process = self.server.process();
                process.kill();
                // The first is where Redis 7 keeps its data, and the second is Redis 6's.
                fs::remove_dir_all(process.dir().join("appendonlydir"))
                    .or_else(|_| fs::remove_file(process.dir().join("appendonly.aof")))
                    .expect("delete the data");
                self.server.restart();
            }
            StoreFault::EvictExpiring => {
                let policies = ["volatile-lru", "volatile-random", "volatile-ttl"];
                self.evict(policies[blow.target % policies.len()], blow);
            }
            StoreFault::EvictAny => {
                let policies = ["allkeys-lru", "allkeys-random"];
                self.evict(policies[blow.target % policies.len()], blow);
            }
            _ => strike_server(&self.server, blow),
        }
    }

    fn names(&self) -> Vec<String> {
        let mut names = self.server.keys();
        // Redisson's fence counters are permanent.
        names.retain(|name| !name.starts_with("redisson_lock_token:"));
        names
    }
}

pub struct Redlock(RedlockNodes);

impl Redlock {
    pub fn start() -> Self {
        Self(RedlockNodes::start(&RedisConfig::default(), 3))
    }
}

impl Store for Redlock {
    fn ports(&self) -> Vec<u16> {
        self.0.ports()
    }

    fn url(&self, ports: &[u16]) -> String {
        let max_lease = format!("max_lease={}", humantime::format_duration(LEASE));
        with_parameters(&self.0.url_at(ports), &max_lease)
    }

    fn faults(&self) -> Vec<StoreFault> {
        vec![StoreFault::Crash, StoreFault::Freeze, StoreFault::Wipe]
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        if blow.fault == StoreFault::Wipe {
            return self
                .0
                .nodes
                .iter()
                .for_each(|node| node.call(&["FLUSHALL"]));
        }
        // A majority that forgets within one lease would be a wipe.
        self.0.wait_until_older_than(LEASE);
        strike_server(pick(&self.0.nodes, blow), blow);
    }

    fn names(&self) -> Vec<String> {
        self.0.keys()
    }
}
