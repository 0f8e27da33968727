//! Faults that must not stop locks: replicas that do not answer, and connections that were dropped.

use std::time::{Duration, Instant};

use dlock::Client;
use dlock_tests::process::{Server, find_program, wait_until};
use dlock_tests::proxy::Proxy;
use dlock_tests::servers::redis::{
    RedisCluster, RedisConfig, RedisSentinel, RedisServer, RedlockNodes,
};
use tokio::time::sleep;

use crate::body::{Body, PAST_GRACE};
use crate::support::{Links, SHORT_LEASE, connect, expect_busy, lock, side_by_side};

#[test]
#[ignore = "needs redis-server"]
fn replicas_that_do_not_answer() {
    side_by_side![
        sentinel_replica_is_frozen,
        cluster_replica_is_frozen,
        a_replica_is_slow_to_load,
        a_tool_reads_the_replication_stream,
    ];
}

#[test]
#[ignore = "needs redis-server"]
fn a_try_gets_past_connections_that_were_dropped_silently() {
    side_by_side![
        plain_connections_are_dropped,
        sentinel_connections_are_dropped,
        cluster_connections_are_dropped,
        redlock_connections_are_dropped,
    ];
}

async fn expect_locks_to_go_on_without(replica: &RedisServer, url: &str) {
    let client = connect(url).await;
    let guard = client.mutex("{a}guard").lease(SHORT_LEASE).lock().await;
    let (guard, body) = (guard.unwrap(), Body::start(&client, "{a}body").await);

    replica.process().freeze();
    let frozen = Instant::now();
    lock(&client, "{a}fresh").await.unlock().await.unwrap();
    println!("grants resumed after {:?}", frozen.elapsed());
    assert!(frozen.elapsed() < Duration::from_secs(5));

    body.expect_to_go_on().await;
    let newcomer = connect(url).await;
    expect_busy(&newcomer, "{a}body").await;
    body.expect_to_go_on().await;
    // Waiting for the replica each time would take 16 s.
    let started = Instant::now();
    for _ in 0..20 {
        lock(&newcomer, "{a}fresh").await.unlock().await.unwrap();
    }
    assert!(started.elapsed() < Duration::from_secs(5));
    guard.unlock().await.expect("a hold that was kept renewed");
}

async fn sentinel_replica_is_frozen() {
    let redis = RedisSentinel::start(&RedisConfig::default(), 1);
    expect_locks_to_go_on_without(&redis.servers[1], &redis.url()).await;
}

async fn cluster_replica_is_frozen() {
    let redis = RedisCluster::start(&RedisConfig::default(), 1);
    let replica = redis.replica_of(redis.primary_of(redis.slot_of("{a}")));
    expect_locks_to_go_on_without(replica, &redis.url()).await;
}

/// `attach` starts something that the primary lists as an online replica, and that acknowledges nothing.
async fn expect_no_outage<T>(primary: &RedisServer, attach: impl FnOnce() -> T) {
    let client = connect(&primary.url()).await;
    let body = Body::start(&client, "held").await;
    let _attached = attach();
    primary.wait_for_replicas(1);
    let attached = Instant::now();
    while attached.elapsed() < PAST_GRACE {
        let guard = client.mutex("order").try_lock().await.unwrap();
        guard.expect("a free key").unlock().await.unwrap();
        sleep(Duration::from_millis(50)).await;
    }
    body.expect_to_go_on().await;
    let line = primary.info("slave0").unwrap();
    assert!(line.contains("state=online,offset=0"), "{line}");
}

async fn a_replica_is_slow_to_load() {
    let primary = RedisServer::start();
    primary.call::<()>(&[
        "EVAL",
        "for i = 1, 1000 do redis.call('SET', i, i) end",
        "0",
    ]);
    let replica = RedisServer::start_with(&RedisConfig::default().set("key-load-delay 100000"));
    let port = primary.port().to_string();
    expect_no_outage(&primary, || {
        replica.call::<()>(&["REPLICAOF", "127.0.0.1", &port])
    })
    .await;
}

async fn a_tool_reads_the_replication_stream() {
    let primary = RedisServer::start();
    let attach = || {
        let tool = Server::new("redis-cli");
        let mut command = tool.command(find_program("redis-cli"));
        command.args([
            "-h",
            "127.0.0.1",
            "-p",
            &primary.port().to_string(),
            "--replica",
        ]);
        tool.start(command);
        tool
    };
    expect_no_outage(&primary, attach).await;
}

async fn expect_try_to_succeed(client: &Client, strand: impl FnOnce()) {
    // A client that starts to listen sends requests of its own, which would find the fault first.
    lock(client, "order").await.unlock().await.unwrap();
    sleep(Duration::from_millis(500)).await;
    strand();
    let guard = client.mutex("order").try_lock().await;
    assert!(guard.unwrap().is_some());
}

async fn plain_connections_are_dropped() {
    let redis = RedisServer::start_with(&RedisConfig::default().proxied());
    expect_try_to_succeed(&connect(&redis.url()).await, || redis.link().strand()).await;
}

async fn sentinel_connections_are_dropped() {
    let redis = RedisSentinel::start(&RedisConfig::default(), 1);
    let to_primary = Proxy::start(redis.primary().port());
    let (signpost, url) = redis.start_signpost(to_primary.port());
    let to_sentinel = Links::in_front_of([&signpost], &url);
    wait_until("the Sentinel to know the replica", || {
        (signpost.info("master0")).is_some_and(|line| line.contains("slaves=1"))
    });
    let strand = || {
        to_primary.strand();
        to_sentinel.each(Proxy::strand);
    };
    expect_try_to_succeed(&connect(&to_sentinel.url).await, strand).await;
}

async fn cluster_connections_are_dropped() {
    let redis = RedisCluster::start(&Links::cluster_config(), 0);
    let links = Links::beside(&redis, 2);
    expect_try_to_succeed(&connect(&links.url).await, || links.each(Proxy::strand)).await;
}

async fn redlock_connections_are_dropped() {
    let redis = RedlockNodes::start(&RedisConfig::default(), 3);
    let links = Links::in_front_of(&redis.nodes, &redis.url());
    expect_try_to_succeed(&connect(&links.url).await, || links.each(Proxy::strand)).await;
}
