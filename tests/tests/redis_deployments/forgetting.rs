//! A deployment forgets a hold: its body stops before the next one starts, and fences rise.

use std::time::Duration;

use dlock::Client;
use dlock_tests::process::wait_until;
use dlock_tests::proxy::{Direction, Proxy};
use dlock_tests::servers::redis::{
    RedisCluster, RedisConfig, RedisSentinel, RedisServer, RedlockNodes, ReplicatedRedis,
};

use crate::body::Body;
use crate::support::{
    Links, connect, expect_busy, lock, other_primary, quick_failover, side_by_side,
};

#[test]
#[ignore = "needs redis-server"]
fn a_primary_is_replaced_by_a_replica_that_had_dropped_out() {
    side_by_side![
        plain_primary_dies_silently,
        sentinel_primary_dies_silently,
        sentinel_primary_is_cut_off_with_its_holder,
        cluster_primary_dies_silently,
        cluster_primary_is_cut_off_with_its_holder,
    ];
}

#[test]
#[ignore = "needs redis-server"]
fn servers_lose_their_data() {
    side_by_side![
        sentinel_primary_is_flushed,
        cluster_primary_is_flushed,
        cluster_primary_is_flushed_after_a_slot_came_to_it,
        redlock_minority_forgets,
        redlock_servers_are_all_flushed,
        redlock_servers_all_restart,
    ];
}

#[test]
#[ignore = "needs redis-server"]
fn a_key_is_forced_open() {
    side_by_side![
        sentinel_key_is_forced,
        cluster_key_is_forced_after_the_markers_slot_moved,
        redlock_key_is_forced,
    ];
}

async fn plain_primary_dies_silently() {
    let redis = ReplicatedRedis::start_with_faulty_link(&RedisConfig::default());
    let link = Proxy::start(redis.primary.port());
    let holder = connect(&redis.primary.url_at(link.port())).await;
    lock(&holder, "replicated").await.unlock().await.unwrap();
    redis.replication().refuse();
    let body = Body::start(&holder, "order").await;

    link.silence(Direction::Both);
    redis.fail_over();
    let rival = connect(&redis.replica.url()).await;
    body.expect_to_stop_before(&rival).await;
}

/// The holder reaches the Sentinels through links of its own, and has a key that the replica lacks.
async fn hold_without_the_replica(redis: &RedisSentinel) -> (Body, Links) {
    let links = Links::in_front_of(&redis.sentinels, &redis.url());
    let holder = connect(&links.url).await;
    lock(&holder, "replicated").await.unlock().await.unwrap();
    redis.primary().shut_out_replicas();
    (Body::start(&holder, "order").await, links)
}

async fn sentinel_primary_dies_silently() {
    let redis = RedisSentinel::start(&quick_failover(), 1);
    let (body, links) = hold_without_the_replica(&redis).await;
    links.each(Proxy::refuse);
    redis.servers[0].process().freeze();
    redis.wait_for_failover(&redis.servers[0]);
    body.expect_to_stop_before(&connect(&redis.url()).await)
        .await;
}

/// The old primary goes on answering its holder, and still has the key.
async fn sentinel_primary_is_cut_off_with_its_holder() {
    let redis = RedisSentinel::start(&quick_failover(), 1);
    let (body, links) = hold_without_the_replica(&redis).await;
    let old = redis.primary();
    links.each(Proxy::refuse);
    old.shut_out_sentinels();
    redis.wait_for_failover(old);
    body.expect_to_stop_before(&connect(&redis.url()).await)
        .await;
    assert!(old.is_primary() && old.call::<bool>(&["EXISTS", "lock:order"]));
}

/// The holder keeps its link to the old primary only if `stays_reachable`.
async fn cluster_replica_takes_over(stays_reachable: bool) {
    let redis = RedisCluster::start(&Links::cluster_config(), 1);
    let links = Links::beside(&redis, 2);
    let holder = connect(&links.url).await;
    lock(&holder, "order").await.unlock().await.unwrap();
    let old = redis.primary_of(redis.slot_of("lock:order"));
    let replica = redis.replica_of(old);
    old.shut_out_replicas();
    let body = Body::start(&holder, "order").await;
    body.expect_to_go_on().await;

    links.each(|link| {
        if link.port() != old.port() || !stays_reachable {
            link.silence(Direction::Both);
        }
    });
    // The cluster's own links cannot be cut, so the old primary hears of the takeover at once.
    if stays_reachable {
        body.expect_to_pause().await;
    }
    old.process().freeze();
    replica.call::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    body.expect_to_stop_before(&connect(&replica.url()).await)
        .await;
}

async fn cluster_primary_dies_silently() {
    cluster_replica_takes_over(false).await;
}

async fn cluster_primary_is_cut_off_with_its_holder() {
    cluster_replica_takes_over(true).await;
}

fn flush(server: &RedisServer) {
    server.call::<()>(&["FLUSHALL"]);
}

/// A holder's first renewals, which come with its subscriptions, are over by the time this returns.
async fn holder_and_rival(url: &str, key: &str) -> (Body, Client) {
    let body = Body::start(&connect(url).await, key).await;
    let rival = connect(url).await;
    body.expect_to_go_on().await;
    (body, rival)
}

async fn sentinel_primary_is_flushed() {
    let redis = RedisSentinel::start(&RedisConfig::default(), 1);
    let (body, rival) = holder_and_rival(&redis.url(), "order").await;
    flush(redis.primary());
    body.expect_to_stop_before(&rival).await;
}

async fn cluster_primary_is_flushed() {
    let redis = RedisCluster::start(&RedisConfig::default(), 0);
    let (body, rival) = holder_and_rival(&redis.url(), "{a}").await;
    let elsewhere = Body::start(&rival, "{b}").await;
    for node in &redis.nodes {
        let names = node.keys();
        assert_eq!(
            names.iter().filter(|name| name.ends_with("marker")).count(),
            1
        );
    }
    flush(redis.primary_of(redis.slot_of("{a}")));
    tokio::join!(
        body.expect_to_stop_before(&rival),
        elsewhere.expect_to_go_on()
    );
}

/// The marker of the primary that granted the key stays as it was.
async fn cluster_primary_is_flushed_after_a_slot_came_to_it() {
    let redis = RedisCluster::start(&RedisConfig::default(), 0);
    let (body, rival) = holder_and_rival(&redis.url(), "{a}").await;
    let slot = redis.slot_of("{a}");
    let target = other_primary(&redis, redis.primary_of(slot));
    let migration = redis.begin_migration(slot, target);
    migration.move_key(b"lock:{a}");
    body.expect_to_go_on().await;
    migration.finish();
    flush(target);
    body.expect_to_stop_before(&rival).await;
}

/// Each server in turn, so the majority that confirms the hold has to change.
async fn redlock_minority_forgets() {
    let redis = RedlockNodes::start(&RedisConfig::default(), 3);
    let (body, rival) = holder_and_rival(&redis.url(), "order").await;
    let faults = [flush, RedisServer::restart, |node: &RedisServer| {
        node.process().freeze()
    }];
    for (node, fault) in redis.nodes.iter().zip(faults) {
        // Only a renewal gives the hold back to a server that was not confirming it.
        wait_until("every server to have the hold", || {
            let has_it = |node: &RedisServer| node.call(&["EXISTS", "lock:order"]);
            redis.nodes.iter().all(has_it)
        });
        fault(node);
        body.expect_to_go_on().await;
        expect_busy(&rival, "order").await;
    }
}

async fn redlock_servers_are_all_flushed() {
    let redis = RedlockNodes::start(&RedisConfig::default(), 3);
    let (body, rival) = holder_and_rival(&redis.url(), "order").await;
    redis.nodes.iter().for_each(flush);
    body.expect_to_stop_before(&rival).await;
}

async fn redlock_servers_all_restart() {
    let redis = RedlockNodes::start(&RedisConfig::default(), 3);
    let links = Links::in_front_of(&redis.nodes, &redis.url());
    let body = Body::start(&connect(&links.url).await, "order").await;
    links.each(|link| link.silence(Direction::Both));
    redis.nodes.iter().for_each(RedisServer::restart);
    body.expect_to_stop_before(&connect(&redis.url()).await)
        .await;
}

/// No message reaches a holder, so only the marker can tell it.
fn without_messages() -> RedisConfig {
    RedisConfig::default().user("locks", "secret", "~* resetchannels +@all")
}

async fn expect_force_to_stop(body: &Body, url: &str, rival: &Client) {
    let operator = connect(url).await;
    let (forced, ()) = tokio::join!(
        operator.force_unlock("{a}"),
        body.expect_to_stop_before(rival)
    );
    assert!(forced.unwrap());
}

async fn sentinel_key_is_forced() {
    let redis = RedisSentinel::start(&without_messages(), 1);
    let (body, rival) = holder_and_rival(&redis.url(), "{a}").await;
    expect_force_to_stop(&body, &redis.url(), &rival).await;
}

/// The holder's primary is given slot 0, where its marker then belongs, and nobody is redirected.
async fn cluster_key_is_forced_after_the_markers_slot_moved() {
    let redis = RedisCluster::start(&without_messages(), 0);
    let (body, rival) = holder_and_rival(&redis.url(), "{a}").await;
    let primary = redis.primary_of(redis.slot_of("{a}"));
    redis.move_slot(0, primary, Duration::ZERO);
    body.expect_to_go_on().await;

    let (forced, ()) = tokio::join!(rival.force_unlock("{a}"), async {
        body.expect_to_stop_before(&connect(&redis.url()).await)
            .await;
    });
    assert!(forced.unwrap());
    // The primary that lost its marker's slot has found another.
    assert_eq!(
        redis.primary_of(redis.slot_of("{b}")).port(),
        redis.nodes[0].port()
    );
    lock(&rival, "{b}").await.unlock().await.unwrap();
}

async fn redlock_key_is_forced() {
    let redis = RedlockNodes::start(&without_messages(), 3);
    let (body, rival) = holder_and_rival(&redis.url(), "{a}").await;
    expect_force_to_stop(&body, &redis.url(), &rival).await;
}
