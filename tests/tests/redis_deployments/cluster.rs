//! Cluster: keys on any slot, and slots on the move.

use std::collections::HashSet;
use std::time::Duration;

use dlock::Client;
use dlock_tests::process::wait_until;
use dlock_tests::proxy::Direction;
use dlock_tests::servers::redis::{RedisCluster, RedisConfig, RedisServer};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::support::{
    SHORT_LEASE, Waiter, connect, expect_busy, expect_unavailable, expect_working_locks, lock,
};

fn start() -> RedisCluster {
    RedisCluster::start(&RedisConfig::default(), 0)
}

fn other_primary<'a>(redis: &'a RedisCluster, than: &RedisServer) -> &'a RedisServer {
    let other = redis.nodes.iter().find(|node| node.port() != than.port());
    other.expect("three primaries")
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_plain_url_of_any_node_reaches_the_whole_cluster() {
    let redis = RedisCluster::start(&RedisConfig::default().password("secret"), 1);
    let keys: Vec<_> = (0..100).map(|index| format!("order:{index}")).collect();
    let other = connect(&redis.url()).await;
    // A primary, and then a replica.
    for node in [&redis.nodes[0], &redis.nodes[4]] {
        let client = connect(&node.url()).await;
        let guard = client.mutex_all(&keys).lock().await.unwrap();
        for primary in &redis.nodes[..3] {
            let names = primary.keys();
            assert!(names.iter().any(|name| name.starts_with("lock:order:")));
        }
        join_all(keys.iter().map(|key| expect_busy(&other, key))).await;
        assert_eq!(client.list("").collect().await.unwrap().len(), keys.len());
        guard.unlock().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn braces_in_keys_and_prefixes_leave_locks_separate_and_queued() {
    let redis = start();
    let keys = ["a", "{a}", "{a}b", "}{", "{}", "{}{a}", "{", "}", "{{a}}"];
    for prefix in ["lock:", "{app}:", "odd{", "odd{}"] {
        let url = format!("{}?prefix={prefix}", redis.url());
        let (first, second) = (connect(&url).await, connect(&url).await);
        let guards = join_all(keys.map(|key| lock(&first, key))).await;
        let waiters = join_all(keys.map(|key| Waiter::queue(&second, key))).await;
        let names: HashSet<_> = redis.keys().into_iter().collect();
        for ((key, guard), waiter) in keys.iter().zip(guards).zip(waiters) {
            assert!(names.contains(&format!("{prefix}{key}")), "{prefix}{key}");
            let heir = waiter.takes_over_from(guard).await;
            heir.unlock().await.unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_silent_primary_stops_only_its_own_keys() {
    let redis = start();
    let silent = redis.primary_of(redis.slot_of("{a}"));
    assert_ne!(silent.port(), redis.primary_of(redis.slot_of("{b}")).port());
    let client = connect(&redis.url()).await;
    let guard = client.mutex("{b}held").lease(SHORT_LEASE).lock().await;
    let guard = guard.unwrap();

    silent.process().freeze();
    let stuck = (0..20).map(|index| {
        let mutex = client.mutex(format!("{{a}}{index}"));
        mutex.wait(2 * SHORT_LEASE).lock()
    });
    let (stuck, _fresh) = tokio::join!(join_all(stuck), lock(&client, "{b}fresh"));
    stuck.into_iter().for_each(expect_unavailable);
    guard.unlock().await.expect("a hold that was kept renewed");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_grant_waits_for_the_shards_replica() {
    let redis = RedisCluster::start(&RedisConfig::default(), 1);
    let client = connect(&redis.url()).await;
    let replica = redis.replica_of(redis.primary_of(redis.slot_of("lock:probe")));
    replica.process().freeze();
    expect_unavailable(client.mutex("probe").try_lock().await);
    replica.process().thaw();
    expect_working_locks(&redis.url()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_first_try_on_a_distant_cluster_has_time_to_connect() {
    let redis = RedisCluster::start(&RedisConfig::default().proxied().password("secret"), 0);
    for node in &redis.nodes {
        node.link()
            .delay(Direction::Both, Duration::from_millis(125));
    }
    let client = Client::builder(redis.url()).connect_lazy().unwrap();
    assert!(client.mutex("order").try_lock().await.unwrap().is_some());
}

/// To the primary and its client, this is how the small side of a partition looks.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_primary_without_its_replica_is_trusted_only_while_the_others_vouch_for_it() {
    let redis = RedisCluster::start(&RedisConfig::default(), 1);
    let primary = redis.primary_of(redis.slot_of("lock:order"));
    let client = connect(&redis.url()).await;
    lock(&client, "order").await.unlock().await.unwrap();

    let others = || {
        redis.nodes[..3]
            .iter()
            .filter(|node| node.port() != primary.port())
    };
    redis.replica_of(primary).process().kill();
    others().for_each(|node| node.process().freeze());
    expect_unavailable(client.mutex("order").wait(SHORT_LEASE).lock().await);
    others().for_each(|node| node.process().thaw());
    lock(&client, "order").await.unlock().await.unwrap();
}

/// Resharding can stop for any length of time with a slot's keys on both nodes.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn holds_outlast_a_migration_that_stops_half_way() {
    let redis = start();
    let (holder, other) = (connect(&redis.url()).await, connect(&redis.url()).await);
    let keys = ["{a}moved", "{a}stayed"];
    let guards = join_all(keys.map(|key| holder.mutex(key).lease(SHORT_LEASE).lock())).await;
    let waiters = join_all(keys.map(|key| Waiter::queue(&other, key))).await;
    let released = lock(&holder, "{a}released").await;

    let slot = redis.slot_of("{a}");
    let to = other_primary(&redis, redis.primary_of(slot));
    let migration = redis.begin_migration(slot, to);
    migration.move_key(b"lock:{a}moved");
    released.unlock().await.unwrap();
    assert!(!redis.keys().contains(&"lock:{a}released".into()));
    for key in keys {
        let outcome = connect(&redis.url()).await.mutex(key).try_lock().await;
        assert!(!matches!(outcome, Ok(Some(_))), "{key} was granted twice");
    }
    sleep(SHORT_LEASE + Duration::from_millis(500)).await;
    migration.finish();

    for (guard, waiter) in guards.into_iter().zip(waiters) {
        let _heir = waiter.takes_over_from(guard.unwrap()).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn readers_and_permits_move_with_their_slot() {
    let redis = start();
    let (holder, other) = (connect(&redis.url()).await, connect(&redis.url()).await);
    let rwlock = holder.rwlock("{a}book").lease(SHORT_LEASE);
    let semaphore = holder.semaphore("{a}pool", 1).lease(SHORT_LEASE);
    let guards = [rwlock.read().await, semaphore.acquire().await];

    let slot = redis.slot_of("{a}");
    let to = other_primary(&redis, redis.primary_of(slot));
    let migration = redis.begin_migration(slot, to);
    for name in migration.names() {
        migration.move_key(&name);
        let (writer, permit) = tokio::join!(
            other.rwlock("{a}book").try_write(),
            other.semaphore("{a}pool", 1).try_acquire(),
        );
        assert!(!matches!(writer, Ok(Some(_))) && !matches!(permit, Ok(Some(_))));
    }
    sleep(SHORT_LEASE).await;
    migration.finish();

    expect_busy(&other, "{a}book").await;
    for guard in guards {
        guard.unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_client_outlives_the_only_node_in_its_url() {
    let redis = RedisCluster::start(&RedisConfig::default(), 1);
    let seed = redis.primary_of(redis.slot_of("lock:order"));
    let client = connect(&seed.url()).await;
    let fence = lock(&client, "order").await.fence();

    let replica = redis.replica_of(seed);
    seed.process().kill();
    replica.call::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    wait_until("the replica to take over", || replica.is_primary());
    assert!(lock(&client, "order").await.fence() > fence);
}
