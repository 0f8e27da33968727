//! The conformance suite on each deployment.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use dlock_tests::conformance::{Deployment, Feature};
use dlock_tests::servers::redis::{
    RedisCluster, RedisConfig, RedisSentinel, RedisServer, RedlockNodes, ReplicatedRedis,
    with_parameters,
};

use crate::support::Links;

/// Leaves out the fence counters and markers, which are meant to stay.
fn leftovers(mut names: Vec<String>) -> Vec<String> {
    names.retain(|name| {
        let is_own =
            name.contains('\u{FFFD}') && (name.ends_with("fence") || name.ends_with("marker"));
        !is_own && !name.starts_with("redisson_lock_token:")
    });
    names
}

fn one_address(server: RedisServer, parameters: &'static str) -> Deployment {
    let server = Arc::new(server);
    let url = {
        let server = server.clone();
        move |ports: &[u16]| with_parameters(&server.url_at(ports[0]), parameters)
    };
    Deployment::new(url(&[server.port()]))
        .proxied([server.port()], url)
        .leftovers(move || leftovers(server.keys()))
}

#[test]
#[ignore = "needs redis-server"]
fn a_primary_with_a_replica() {
    let redis = ReplicatedRedis::start(&RedisConfig::default());
    one_address(redis.primary, "").run();
}

#[test]
#[ignore = "needs redis-server"]
fn tls() {
    one_address(RedisServer::start_with(&RedisConfig::default().tls()), "").run();
}

#[test]
#[ignore = "needs redis-server"]
fn the_redisson_layout() {
    one_address(RedisServer::start(), "layout=redisson")
        .unsupported([Feature::Readers, Feature::Semaphore])
        .run();
}

#[test]
#[ignore = "needs redis-server"]
fn sentinel() {
    let redis = Arc::new(RedisSentinel::start(&RedisConfig::default(), 1));
    let (group, signposts) = (redis.clone(), Mutex::new(Vec::new()));
    Deployment::new(redis.url())
        .proxied([redis.primary().port()], move |ports| {
            let (signpost, url) = group.start_signpost(ports[0]);
            signposts.lock().unwrap().push(signpost);
            url
        })
        .leftovers(move || leftovers(redis.primary().keys()))
        .run();
}

#[test]
#[ignore = "needs redis-server"]
fn cluster() {
    let redis = Arc::new(RedisCluster::start(&Links::cluster_config(), 1));
    let (cluster, next_host) = (redis.clone(), AtomicU8::new(2));
    Deployment::new(redis.url())
        .linked(move || {
            let links = Links::beside(&cluster, next_host.fetch_add(1, Relaxed));
            (links.url, links.proxies)
        })
        .leftovers(move || leftovers(redis.keys()))
        .run();
}

#[test]
#[ignore = "needs redis-server"]
fn redlock() {
    let redis = Arc::new(RedlockNodes::start(&RedisConfig::default(), 3));
    let nodes = redis.clone();
    Deployment::new(redis.url())
        .proxied(redis.ports(), move |ports| nodes.url_at(ports))
        .unsupported([Feature::Semaphore])
        .leftovers(move || leftovers(redis.keys()))
        .run();
}
