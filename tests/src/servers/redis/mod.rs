//! Redis as one server, a primary with a replica, Sentinel, Cluster, and Redlock's independent nodes.
//!
//! All run the `redis-server` on `PATH`, so putting another folder first tries another version. Every
//! `start` returns once the deployment is ready, and every `url` includes its password and TLS files.

mod cluster;
mod config;
mod limits;
mod redlock;
mod replicated;
mod sentinel;
mod server;

pub use self::cluster::{Migration, RedisCluster};
pub use self::config::RedisConfig;
pub use self::limits::{LimitingProxy, Limits};
pub use self::redlock::RedlockNodes;
pub use self::replicated::ReplicatedRedis;
pub use self::sentinel::RedisSentinel;
pub use self::server::RedisServer;

/// Adds `name=value` parameters to a URL that may already have some.
pub fn with_parameters(url: &str, parameters: &str) -> String {
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}{parameters}")
}
