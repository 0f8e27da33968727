//! Redis as it runs in production: replicas, Sentinel, Cluster, Redlock, TLS, and beside other clients.

mod body;
mod cluster;
mod conformance;
mod failovers;
mod forgetting;
mod outages;
mod redisson;
mod redlock;
mod redsync;
mod replicas;
mod sentinel;
mod support;
mod tls;
