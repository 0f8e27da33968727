//! TLS with a private authority and client certificates, on every topology.

use std::path::Path;

use dlock::Client;
use dlock_tests::certs::Certs;
use dlock_tests::servers::redis::{
    RedisCluster, RedisConfig, RedisSentinel, RedisServer, RedlockNodes, ReplicatedRedis,
};

use crate::support::{config_error, expect_working_locks};

fn config() -> RedisConfig {
    RedisConfig::default().tls().password("secret")
}

async fn expect_both_sides_verified(url: &str, server: &RedisServer) {
    expect_working_locks(url).await;

    let (ours, strangers) = (server.certs(), Certs::generate());
    let swap = |url: &str, from: &Path, to: &Path| {
        url.replace(&*from.to_string_lossy(), &to.to_string_lossy())
    };
    let other_authority = swap(url, &ours.ca, &strangers.ca);
    let other_client = swap(url, &ours.client_cert, &strangers.client_cert);
    let other_client = swap(&other_client, &ours.client_key, &strangers.client_key);
    let (no_client, _) = url.split_once("&tls_cert").expect("a client certificate");

    let message = config_error(Client::connect(other_authority).await);
    assert!(message.contains("certificate"), "{message}");
    // In TLS 1.3 the server's refusal can be overtaken by its reset, so the kind of error varies.
    assert!(Client::connect(other_client).await.is_err());
    assert!(Client::connect(no_client).await.is_err());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_primary_with_a_replica() {
    let redis = ReplicatedRedis::start(&config());
    expect_both_sides_verified(&redis.url(), &redis.primary).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn sentinel() {
    let redis = RedisSentinel::start(&config().sentinel_password("other"), 1);
    expect_both_sides_verified(&redis.url(), &redis.servers[0]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn cluster() {
    let redis = RedisCluster::start(&config(), 0);
    expect_both_sides_verified(&redis.url(), &redis.nodes[0]).await;
    for node in &redis.nodes {
        expect_working_locks(&node.url()).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redlock() {
    let redis = RedlockNodes::start(&config(), 3);
    expect_both_sides_verified(&redis.url(), &redis.nodes[0]).await;
}
