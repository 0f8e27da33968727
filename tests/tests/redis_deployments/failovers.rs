//! Faults under load: no overlap, no falling fence, no stuck waiter, and no loss of a default lease.

use std::time::Duration;

use dlock_tests::load::Load;
use dlock_tests::process::wait_until;
use dlock_tests::servers::redis::{
    RedisCluster, RedisConfig, RedisSentinel, RedisServer, RedlockNodes, with_parameters,
};
use tokio::time::{Instant, sleep_until};

use crate::support::{SOON, Waiter, connect, expect_busy, lock, quick_failover, side_by_side};

const DEFAULT_LEASE: Duration = Duration::from_secs(30);

/// On a cluster, the first three are in one slot, and the rest on other primaries.
const HELD: &str = "{a}held";
const BUSY_KEYS: [&str; 4] = ["{a}0", "{a}1", "{b}", "{c}"];

/// Causes a fault under load, with one hold and its waiter in place from before until a lease after.
async fn survive(url: &str, fault: impl FnOnce(&Load) + Send) {
    let (holder, other) = (connect(url).await, connect(url).await);
    let guard = lock(&holder, HELD).await;
    let waiter = Waiter::queue(&other, HELD).await;
    let load = Load::start(url, BUSY_KEYS, DEFAULT_LEASE);

    fault(&load);
    // Only a renewal that was confirmed after the fault can keep the hold until then.
    let proof = Instant::now() + DEFAULT_LEASE;
    load.expect_progress(SOON);
    assert_eq!(load.finish().losses, 0);
    expect_busy(&connect(url).await, HELD).await;

    sleep_until(proof).await;
    let heir = waiter.takes_over_from(guard).await;
    heir.unlock().await.expect("unlock");
}

#[test]
#[ignore = "needs redis-server"]
fn sentinel_failovers_and_a_lost_redlock_node() {
    side_by_side![
        sentinel_primary_dies,
        sentinel_primary_hangs,
        sentinel_primary_is_replaced_by_hand,
        redlock_node_dies,
        redlock_node_hangs,
    ];
}

#[test]
#[ignore = "needs redis-server"]
fn cluster_failovers_and_resharding() {
    side_by_side![
        cluster_primary_dies,
        cluster_primary_hangs,
        cluster_primary_is_replaced_by_hand,
        cluster_slot_moves,
    ];
}

/// The new primary is left with no replica.
async fn sentinel_primary_dies() {
    let redis = RedisSentinel::start(&quick_failover(), 1);
    survive(&redis.url(), |_| {
        let old = redis.primary();
        old.process().kill();
        redis.wait_for_failover(old);
    })
    .await;
}

/// Its sockets stay open, and it wakes up still taking itself for the primary.
async fn sentinel_primary_hangs() {
    let redis = RedisSentinel::start(&quick_failover().proxied(), 2);
    let connections = || -> usize {
        let all = redis.servers.iter().chain(&redis.sentinels);
        all.map(|server| server.link().accepted_connections()).sum()
    };
    survive(&redis.url(), |load| {
        let old = redis.primary();
        let (before, start) = (connections(), Instant::now());
        old.process().freeze();
        redis.wait_for_failover(old);
        load.expect_progress(SOON);
        let rate = (connections() - before) as f64 / start.elapsed().as_secs_f64();
        assert!(rate < 100.0, "a storm of {rate:.0} connections a second");
        old.process().thaw();
    })
    .await;
}

/// For some seconds there are two primaries, since Sentinel does not tell the old one at once.
async fn sentinel_primary_is_replaced_by_hand() {
    let redis = RedisSentinel::start(&RedisConfig::default(), 1);
    survive(&redis.url(), |_| {
        redis.fail_over();
    })
    .await;
}

async fn redlock_survives(fault: impl FnOnce(&RedisServer) + Send) {
    let redis = RedlockNodes::start(&RedisConfig::default(), 3);
    redis.wait_until_older_than(DEFAULT_LEASE);
    let url = with_parameters(&redis.url(), "max_lease=30s");
    // The nodes' grace periods end a moment apart, so at first the hold may be on only two of them.
    let owner_on = |node: &RedisServer| -> String {
        node.call(&["GETRANGE", &format!("lock:{HELD}"), "0", "37"])
    };
    let is_on_all = || (redis.nodes.iter()).all(|node| owner_on(node) == owner_on(&redis.nodes[0]));
    survive(&url, |_| {
        wait_until("the hold to reach every node", is_on_all);
        fault(&redis.nodes[0]);
    })
    .await;
}

async fn redlock_node_dies() {
    redlock_survives(|node| node.process().kill()).await;
}

async fn redlock_node_hangs() {
    redlock_survives(|node| node.process().freeze()).await;
}

/// The fault is given the primary that has the long hold.
async fn cluster_survives(
    config: RedisConfig,
    fault: impl FnOnce(&RedisCluster, &RedisServer, &Load) + Send,
) {
    let redis = RedisCluster::start(&config, 1);
    let primary = redis.primary_of(redis.slot_of(HELD));
    survive(&redis.url(), |load| {
        assert!(primary.keys().contains(&format!("lock:{HELD}")));
        fault(&redis, primary, load);
    })
    .await;
}

async fn cluster_primary_dies() {
    cluster_survives(quick_failover(), |redis, primary, _| {
        let replica = redis.replica_of(primary);
        primary.process().kill();
        wait_until("the replica to take over", || replica.is_primary());
    })
    .await;
}

async fn cluster_primary_hangs() {
    cluster_survives(quick_failover(), |redis, primary, load| {
        let replica = redis.replica_of(primary);
        primary.process().freeze();
        wait_until("the replica to take over", || replica.is_primary());
        load.expect_progress(SOON);
        primary.process().thaw();
    })
    .await;
}

async fn cluster_primary_is_replaced_by_hand() {
    cluster_survives(RedisConfig::default(), |redis, primary, _| {
        redis.fail_over(primary);
    })
    .await;
}

async fn cluster_slot_moves() {
    cluster_survives(RedisConfig::default(), |redis, first, load| {
        let others = redis.nodes[..3]
            .iter()
            .filter(|node| node.port() != first.port());
        for primary in others.chain([first]) {
            redis.move_slot(redis.slot_of(HELD), primary, Duration::from_millis(100));
            load.expect_progress(SOON);
        }
    })
    .await;
}
