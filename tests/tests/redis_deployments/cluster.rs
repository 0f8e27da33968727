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
    SHORT_LEASE, Waiter, config_error, connect, expect_busy, expect_unavailable,
    expect_working_locks, lock, other_primary,
};

fn start() -> RedisCluster {
    RedisCluster::start(&RedisConfig::default(), 0)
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
async fn a_grant_waits_for_the_shards_replica_if_the_url_says_so() {
    let redis = RedisCluster::start(&RedisConfig::default(), 1);
    let client = connect(&redis.url()).await;
    let primary = redis.primary_of(redis.slot_of("lock:probe"));
    let replica = redis.replica_of(primary);
    lock(&client, "probe").await.unlock().await.unwrap();

    let pinned = connect(&format!("{}?replicas=1", redis.url())).await;
    replica.process().freeze();
    expect_unavailable(pinned.mutex("probe").try_lock().await);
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

/// Valkey 9 has numbered databases on a cluster. `scripts/test-redis-versions` runs this on it.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_database_number_is_used_where_a_cluster_has_it_and_refused_elsewhere() {
    let setting: Vec<String> = RedisServer::start().call(&["CONFIG", "GET", "cluster-databases"]);
    if setting.is_empty() {
        let redis = start();
        let message = config_error(Client::connect(format!("{}/3", redis.url())).await);
        return assert!(message.contains("no database 3"), "{message}");
    }
    let redis = RedisCluster::start(&RedisConfig::default().set("cluster-databases 4"), 1);
    for url in [redis.url(), redis.nodes[0].url()] {
        let url = format!("{url}/3");
        expect_working_locks(&url).await;
        let (client, other) = (connect(&url).await, connect(&url).await);
        let keys = ["{a}", "{b}", "{c}"];
        let guard = client.mutex_all(keys).lock().await.unwrap();
        join_all(keys.map(|key| expect_busy(&other, key))).await;
        for primary in &redis.nodes[..3] {
            assert!(primary.info("db3").is_some() && primary.info("db0").is_none());
        }
        guard.unlock().await.unwrap();
    }
}
