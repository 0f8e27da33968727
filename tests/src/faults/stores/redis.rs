//! Redis with no failover: one server, and Redlock's nodes.

use std::fs;

use super::{Blow, Links, Store, StoreFault, crash, freeze, pick};
use crate::faults::LEASE;
use crate::servers::redis::{RedisConfig, RedisServer, RedlockNodes, with_parameters};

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
        vec![StoreFault::Crash, StoreFault::Freeze]
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        // A majority that forgets within one lease would be a wipe.
        self.0.wait_until_older_than(LEASE);
        strike_server(pick(&self.0.nodes, blow), blow);
    }

    fn names(&self) -> Vec<String> {
        self.0.keys()
    }
}
