//! A primary with one replica, and nothing to fail over for them.

use super::{RedisConfig, RedisServer};
use crate::process::wait_until;
use crate::proxy::Proxy;

/// A primary and its replica.
#[derive(Debug)]
pub struct ReplicatedRedis {
    /// The server that starts as the primary.
    pub primary: RedisServer,
    /// The server that starts as the replica.
    pub replica: RedisServer,
    replication: Option<Proxy>,
}

impl ReplicatedRedis {
    /// Starts both, linked directly.
    pub fn start(config: &RedisConfig) -> Self {
        Self::follow(RedisServer::start_with(config), None, config)
    }

    /// Starts both, with a proxy on the [`replication`](Self::replication) link.
    pub fn start_with_faulty_link(config: &RedisConfig) -> Self {
        let primary = RedisServer::start_with(config);
        let link = Proxy::start(primary.port());
        Self::follow(primary, Some(link), config)
    }

    fn follow(primary: RedisServer, replication: Option<Proxy>, config: &RedisConfig) -> Self {
        let port = replication.as_ref().map_or(primary.port(), Proxy::port);
        let replica = RedisServer::start_replica(port, config);
        primary.wait_for_replicas(1);
        Self {
            primary,
            replica,
            replication,
        }
    }

    /// The URL of the first primary.
    pub fn url(&self) -> String {
        self.primary.url()
    }

    /// The link from the replica to the primary. Silencing it stalls replication unnoticed.
    pub fn replication(&self) -> &Proxy {
        self.replication
            .as_ref()
            .expect("`start_with_faulty_link` made the deployment")
    }

    /// Kills the primary, discards what a faulty link has not delivered, and promotes the replica.
    pub fn fail_over(&self) {
        self.primary.process().kill();
        self.replication.iter().for_each(Proxy::refuse);
        self.replica.call::<()>(&["REPLICAOF", "NO", "ONE"]);
    }
}

impl RedisServer {
    pub(super) fn start_replica(primary_port: u16, config: &RedisConfig) -> Self {
        let replica = Self::prepare("redis replica", config);
        replica.launch_store(&format!("replicaof 127.0.0.1 {primary_port}"));
        replica.wait_until_following();
        replica
    }

    /// Waits until this server is a replica that has its primary's data.
    pub fn wait_until_following(&self) {
        wait_until("the replica to load its primary's data", || {
            self.info("master_link_status").as_deref() == Some("up")
        });
    }
}
