//! Independent servers for Redlock.

use std::time::Duration;

use super::{RedisConfig, RedisServer};
use crate::process::wait_until;

/// Servers that know nothing of each other.
#[derive(Debug)]
pub struct RedlockNodes {
    /// In the order of the URL.
    pub nodes: Vec<RedisServer>,
    config: RedisConfig,
}

impl RedlockNodes {
    /// Starts this many servers. Until they are older than `max_lease`, a grant needs all of them.
    pub fn start(config: &RedisConfig, count: usize) -> Self {
        Self {
            nodes: (0..count)
                .map(|_| RedisServer::start_with(config))
                .collect(),
            config: config.clone(),
        }
    }

    /// The nodes' ports.
    pub fn ports(&self) -> Vec<u16> {
        self.nodes.iter().map(RedisServer::port).collect()
    }

    /// A `redlock://` or `redlocks://` URL.
    pub fn url(&self) -> String {
        self.url_at(&self.ports())
    }

    /// The URL with other ports, such as those of a test's own proxies.
    pub fn url_at(&self, ports: &[u16]) -> String {
        self.config.url("redlock", ports, "")
    }

    /// Waits until every node has certainly been up for longer than `age`.
    pub fn wait_until_older_than(&self, age: Duration) {
        wait_until("the nodes to come of age", || {
            self.nodes.iter().all(|node| {
                let seconds = node
                    .info("uptime_in_seconds")
                    .and_then(|up| up.parse().ok());
                // The figure is a difference of whole seconds, so it can be one too high.
                seconds.is_some_and(|seconds: u64| seconds > age.as_secs() + 1)
            })
        });
    }

    /// The names of the keys on each running node.
    pub fn keys(&self) -> Vec<String> {
        let running = self.nodes.iter().filter(|node| node.process().is_running());
        running.flat_map(RedisServer::keys).collect()
    }
}
