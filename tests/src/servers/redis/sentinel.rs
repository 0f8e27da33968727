//! A primary and its replicas, watched by three Sentinels.

use std::collections::HashMap;
use std::iter;

use super::server::INTERNAL_PASSWORD;
use super::{RedisConfig, RedisServer, with_parameters};
use crate::process::wait_until;

/// Servers that Sentinel fails over.
#[derive(Debug)]
pub struct RedisSentinel {
    /// The three Sentinels. Two of them are a quorum.
    pub sentinels: Vec<RedisServer>,
    /// The servers, starting with the first primary.
    pub servers: Vec<RedisServer>,
    config: RedisConfig,
}

impl RedisSentinel {
    /// The name under which the Sentinels know the primary.
    pub const NAME: &str = "locks";

    /// Starts a primary, this many replicas, and the Sentinels.
    pub fn start(config: &RedisConfig, replicas: usize) -> Self {
        let primary = RedisServer::start_with(config);
        let port = primary.port();
        let followers = (0..replicas).map(|_| RedisServer::start_replica(port, config));
        let deployment = Self {
            servers: iter::once(primary).chain(followers).collect(),
            sentinels: (0..3)
                .map(|_| RedisServer::prepare("sentinel", config))
                .collect(),
            config: config.clone(),
        };
        deployment.servers[0].wait_for_replicas(replicas);
        for (index, sentinel) in deployment.sentinels.iter().enumerate() {
            sentinel.launch(&deployment.settings(index), &["--sentinel"]);
        }
        deployment.wait_until_settled();
        deployment
    }

    fn settings(&self, index: usize) -> String {
        let name = Self::NAME;
        let timeout = self.config.failure_timeout.as_millis();
        let mut lines = vec![format!(
            "sentinel myid {index:040}
             sentinel announce-port {own}
             sentinel sentinel-user admin
             sentinel sentinel-pass {INTERNAL_PASSWORD}
             sentinel monitor {name} 127.0.0.1 {primary} 2
             sentinel auth-user {name} sentinel
             sentinel auth-pass {name} {INTERNAL_PASSWORD}
             sentinel down-after-milliseconds {name} {timeout}
             sentinel failover-timeout {name} 4000",
            own = self.sentinels[index].port(),
            primary = self.servers[0].port(),
        )];
        // Discovery would take seconds.
        for replica in &self.servers[1..] {
            let port = replica.port();
            lines.push(format!("sentinel known-replica {name} 127.0.0.1 {port}"));
        }
        for (other, sentinel) in self.sentinels.iter().enumerate() {
            let port = sentinel.port();
            if other != index {
                lines.push(format!(
                    "sentinel known-sentinel {name} 127.0.0.1 {port} {other:040}"
                ));
            }
        }
        let password = self.config.sentinel_password.iter();
        lines.extend(password.map(|password| format!("requirepass {password}")));
        lines.join("\n")
    }

    /// A `redis+sentinel://` or `rediss+sentinel://` URL.
    pub fn url(&self) -> String {
        let ports: Vec<_> = self.sentinels.iter().map(RedisServer::port).collect();
        let path = format!("/{}", Self::NAME);
        let url = self.config.url("redis+sentinel", &ports, &path);
        match &self.config.sentinel_password {
            Some(password) => with_parameters(&url, &format!("sentinel_password={password}")),
            None => url,
        }
    }

    /// Starts a Sentinel outside the group that names `port`, such as a proxy's, as the primary, and never
    /// fails over. Returns it with its URL.
    pub fn start_signpost(&self, port: u16) -> (RedisServer, String) {
        let signpost = RedisServer::prepare("signpost", &self.config);
        // Sentinels that share a name find each other.
        let name = format!("through-{port}");
        let settings = format!(
            "sentinel monitor {name} 127.0.0.1 {port} 2
             sentinel auth-user {name} sentinel
             sentinel auth-pass {name} {INTERNAL_PASSWORD}
             sentinel failover-timeout {name} 86400000"
        );
        signpost.launch(&settings, &["--sentinel"]);
        let path = format!("/{name}");
        let url = self.config.url("redis+sentinel", &[signpost.port()], &path);
        (signpost, url)
    }

    /// The server that every running Sentinel names, once they agree. None of them may be frozen.
    pub fn primary(&self) -> &RedisServer {
        self.wait_for_primary(|_| true)
    }

    /// Waits until the Sentinels have replaced `old`, and returns the new primary.
    pub fn wait_for_failover(&self, old: &RedisServer) -> &RedisServer {
        self.wait_for_primary(|primary| primary.port() != old.port())
    }

    /// Has a Sentinel replace the primary while it runs, as an operator would, and returns the new one.
    pub fn fail_over(&self) -> &RedisServer {
        let old = self.primary();
        wait_until("a Sentinel to start a failover", || {
            let command = ["SENTINEL", "FAILOVER", Self::NAME];
            (self.running_sentinels()).any(|sentinel| sentinel.try_call::<()>(&command).is_ok())
        });
        self.wait_for_failover(old)
    }

    /// Waits until all servers follow the primary and the Sentinels know it, so that it can fail over.
    pub fn wait_until_settled(&self) {
        let replicas = self.servers.len() - 1;
        wait_until("the Sentinels to see healthy replicas", || {
            self.running_sentinels().all(|sentinel| {
                let known: Vec<HashMap<String, String>> =
                    sentinel.call(&["SENTINEL", "REPLICAS", Self::NAME]);
                let healthy = known.iter().filter(|replica| {
                    replica["flags"] == "slave" && replica["master-link-status"] == "ok"
                });
                healthy.count() == replicas
            })
        });
        self.primary().wait_for_replicas(replicas);
    }

    fn wait_for_primary(&self, wanted: impl Fn(&RedisServer) -> bool) -> &RedisServer {
        let mut primary = None;
        wait_until("the Sentinels to agree on a primary", || {
            let named: Vec<(String, u16)> = self
                .running_sentinels()
                .map(|sentinel| sentinel.call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME]))
                .collect();
            primary = self.servers.iter().find(|server| {
                wanted(server) && named.iter().all(|(_, port)| *port == server.port())
            });
            primary.is_some()
        });
        primary.expect("the wait has ended")
    }

    fn running_sentinels(&self) -> impl Iterator<Item = &RedisServer> {
        (self.sentinels.iter()).filter(|sentinel| sentinel.process().is_running())
    }
}
