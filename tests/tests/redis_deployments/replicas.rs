//! A primary with a replica: nothing counts until the replica has it.

use std::time::Duration;

use dlock_tests::process::wait_until;
use dlock_tests::proxy::{Direction, Proxy};
use dlock_tests::servers::redis::{RedisConfig, RedisServer, ReplicatedRedis, with_parameters};

use crate::support::{
    SHORT_LEASE, Waiter, connect, expect_busy, expect_unavailable, expect_working_locks, lock,
};

fn start() -> ReplicatedRedis {
    let redis = ReplicatedRedis::start_with_faulty_link(&RedisConfig::default());
    wait_for_acknowledgement(&redis.primary);
    redis
}

/// Until its first, a replica is not waited for.
fn wait_for_acknowledgement(primary: &RedisServer) {
    primary.call::<()>(&["SET", "anything", ""]);
    wait_until("the replica to acknowledge a write", || {
        (primary.info("slave0")).is_some_and(|line| !line.contains("offset=0,"))
    });
}

#[test]
#[ignore = "needs redis-server"]
fn the_plain_recipe_admits_two_holders_when_replication_stalls_and_the_primary_dies() {
    let take = |server: &RedisServer, owner| -> bool {
        server.call(&["SET", "lock:order", owner, "NX", "PX", "600000"])
    };
    let redis = start();
    redis.replication().silence(Direction::Both);
    assert!(take(&redis.primary, "first"));
    assert!(!take(&redis.primary, "second"));
    redis.fail_over();
    assert!(take(&redis.replica, "second"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn dlock_admits_one_holder_when_replication_stalls_and_the_primary_dies() {
    let redis = start();
    let first = connect(&redis.url()).await;
    let confirmed = lock(&first, "confirmed").await;

    redis.replication().silence(Direction::Both);
    // The waiting call asks again and again, and finds its own entry each time.
    let (tried, waited) = tokio::join!(
        first.mutex("tried").try_lock(),
        first.mutex("waited").wait(SHORT_LEASE).lock(),
    );
    expect_unavailable(tried);
    expect_unavailable(waited);
    redis.fail_over();

    let second = connect(&redis.replica.url()).await;
    expect_busy(&second, "confirmed").await;
    assert!(lock(&second, "tried").await.fence() > confirmed.fence());
    assert!(lock(&second, "waited").await.fence() > confirmed.fence());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_ends_before_the_copy_on_a_stalled_replica_expires() {
    let redis = start();
    let client = connect(&redis.url()).await;
    let guard = client.mutex("order").lease(SHORT_LEASE).lock().await;
    let guard = guard.unwrap();
    let on_replica = || redis.replica.call::<bool>(&["EXISTS", "lock:order"]);
    assert!(on_replica());

    redis.replication().silence(Direction::Both);
    wait_until("the replica's copy to expire", || !on_replica());
    assert!(!guard.is_held());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_waiting_call_rides_out_a_stall() {
    let redis = start();
    let client = connect(&redis.url()).await;
    redis.replication().silence(Direction::Both);
    let waiting = tokio::spawn(client.mutex("order").lock());
    expect_unavailable(client.mutex("other").try_lock().await);
    assert!(!waiting.is_finished());

    redis.replication().heal();
    let _guard = waiting.await.unwrap().unwrap();
    assert_eq!(client.holders("order").await.unwrap().len(), 1);
    assert!(redis.replica.call::<bool>(&["EXISTS", "lock:order"]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_that_joins_later_is_waited_for() {
    let (primary, replica) = (RedisServer::start(), RedisServer::start());
    let client = connect(&primary.url()).await;
    lock(&client, "order").await.unlock().await.unwrap();

    let link = Proxy::start(primary.port());
    replica.call::<()>(&["REPLICAOF", "127.0.0.1", &link.port().to_string()]);
    replica.wait_until_following();
    wait_for_acknowledgement(&primary);
    link.silence(Direction::Both);
    let mutex = client.mutex("order");
    wait_until("grants to wait for the new replica", || {
        dlock_tests::block_on(mutex.try_lock()).is_err()
    });
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_number_of_replicas_can_be_pinned() {
    let redis = start();
    let pinned = |count| with_parameters(&redis.url(), &format!("replicas={count}"));
    let (none, one) = (connect(&pinned(0)).await, connect(&pinned(1)).await);
    lock(&one, "a").await.unlock().await.unwrap();

    redis.replication().silence(Direction::Both);
    lock(&none, "b").await.unlock().await.unwrap();

    redis.replication().refuse();
    wait_until("the primary to miss its replica", || {
        redis.primary.info("connected_slaves").as_deref() == Some("0")
    });
    expect_unavailable(one.mutex("c").try_lock().await);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_primary_whose_replica_has_left_goes_on_alone() {
    let redis = start();
    let client = connect(&redis.url()).await;
    lock(&client, "order").await.unlock().await.unwrap();
    redis.replica.process().kill();
    lock(&client, "order").await.unlock().await.unwrap();
    expect_working_locks(&redis.url()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_grants_nothing() {
    let redis = start();
    let client = dlock::Client::builder(redis.replica.url()).connect_lazy();
    let mutex = client.unwrap().mutex("order").wait(Duration::from_secs(1));
    let error = mutex.lock().await.unwrap_err();
    assert!(error.to_string().contains("replica"), "{error}");
}

/// As hosted Redis fails over: one address, which comes to lead to the promoted replica.
async fn follow_the_address(fail_over: impl FnOnce(&ReplicatedRedis, &Proxy)) {
    let redis = start();
    let address = Proxy::start(redis.primary.port());
    let url = redis.primary.url_at(address.port());
    let (holder, other) = (connect(&url).await, connect(&url).await);
    let guard = lock(&holder, "order").await;
    let waiter = Waiter::queue(&other, "order").await;

    fail_over(&redis, &address);
    address.retarget(redis.replica.port());
    let _fresh = lock(&holder, "fresh").await;
    let _heir = waiter.takes_over_from(guard).await;
    let on_new_primary: usize = (redis.replica).call(&["EXISTS", "lock:order", "lock:fresh"]);
    assert_eq!(on_new_primary, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn clients_leave_the_silent_sockets_of_an_old_primary() {
    follow_the_address(|redis, address| {
        address.strand();
        redis.fail_over();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn clients_leave_the_open_sockets_of_a_demoted_primary() {
    follow_the_address(|redis, _| {
        let port = redis.replica.port().to_string();
        redis.replica.call::<()>(&["REPLICAOF", "NO", "ONE"]);
        redis.primary.call::<()>(&["REPLICAOF", "127.0.0.1", &port]);
        redis.primary.wait_until_following();
    })
    .await;
}
