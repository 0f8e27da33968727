//! Redis as it runs in production: replicas, Sentinel, Cluster, Redlock, TLS, and beside other clients.

mod cluster;
mod conformance;
mod failovers;
mod redisson;
mod redlock;
mod redsync;
mod replicas;
mod sentinel;
mod support;
mod tls;
