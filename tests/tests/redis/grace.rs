//! No second holder when a server forgets the first.

use std::time::{Duration, Instant};

use dlock::backend::DEFAULT_GRACE;
use dlock::{Client, Error, Guard};
use dlock_tests::proxy::{Direction, Proxy};
use dlock_tests::servers::redis::{RedisConfig, RedisServer, ReplicatedRedis};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::support::{MARKER, SOON, Worker, call, connect, lock};

/// A client that knows nothing of the server's past, and makes one try.
async fn try_as_a_newcomer(url: &str) -> Guard {
    let client = Client::connect(url).await.unwrap();
    let tried = client.mutex("order").try_lock().await.unwrap();
    tried.expect("a try waits out the grace period")
}

/// Has `forget` make the server forget a holder that cannot be told, with `before` run ahead of its grant.
async fn expect_one_holder(
    config: RedisConfig,
    parameters: &str,
    before: fn(&RedisServer),
    forget: fn(&RedisServer),
) {
    let server = RedisServer::start_with(&config);
    let link = Proxy::start(server.port());
    let holder = connect(&format!("{}?{parameters}", server.url_at(link.port()))).await;
    lock(&holder, "first").await.unlock().await.unwrap();
    before(&server);
    let worker = Worker::start(&holder, "order").await;
    link.silence(Direction::Both);
    forget(&server);
    let heir = try_as_a_newcomer(&format!("{}?{parameters}", server.url())).await;
    worker.expect_stopped_for(&heir, parameters).await;

    link.heal();
    let ending = timeout(SOON, worker.task).await.unwrap().unwrap();
    assert!(matches!(ending, Err(Error::Lost { .. })), "{ending:?}");
}

async fn in_both_layouts(config: RedisConfig, before: fn(&RedisServer), forget: fn(&RedisServer)) {
    let layouts = ["layout=string", "layout=redisson"];
    join_all(layouts.map(|layout| expect_one_holder(config.clone(), layout, before, forget))).await;
}

fn save(server: &RedisServer) {
    server.call::<()>(&["SAVE"]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_a_restart_without_data() {
    in_both_layouts(RedisConfig::default(), |_| {}, RedisServer::restart).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_a_restart_from_an_old_snapshot() {
    in_both_layouts(RedisConfig::default(), save, RedisServer::restart).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_a_restart_from_an_old_snapshot_without_info() {
    let config = RedisConfig::default().user("locks", "secret", "~* &* +@all -info");
    expect_one_holder(config, "layout=string", save, RedisServer::restart).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_a_flush() {
    let config = RedisConfig::default;
    tokio::join!(
        expect_one_holder(
            config(),
            "layout=string",
            |_| {},
            |server| server.call(&["FLUSHALL"])
        ),
        expect_one_holder(
            config(),
            "layout=redisson",
            |_| {},
            |server| server.call(&["FLUSHDB"])
        ),
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_a_swap_with_a_database_that_has_an_old_marker() {
    let server = RedisServer::start();
    let link = Proxy::start(server.port());
    let _other = connect(&format!("{}/1", server.url())).await;
    let worker = Worker::start(&connect(&server.url_at(link.port())).await, "order").await;
    link.silence(Direction::Both);
    server.call::<()>(&["SWAPDB", "0", "1"]);
    let heir = try_as_a_newcomer(&server.url()).await;
    worker.expect_stopped_for(&heir, "SWAPDB").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_a_stale_replica_is_promoted() {
    let redis = ReplicatedRedis::start_with_faulty_link(&RedisConfig::default());
    let holder = connect(&format!("{}?replicas=0", redis.url())).await;
    lock(&holder, "first").await.unlock().await.unwrap();
    assert!(call::<bool>(&redis.replica, &[b"EXISTS", MARKER]));
    redis.replication().silence(Direction::Both);
    let worker = Worker::start(&holder, "order").await;
    redis.fail_over();
    let heir = try_as_a_newcomer(&redis.replica.url()).await;
    worker.expect_stopped_for(&heir, "promotion").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_the_same_process_has_copied_a_stale_replica_and_is_primary_again() {
    let redis = ReplicatedRedis::start_with_faulty_link(&RedisConfig::default());
    let link = Proxy::start(redis.primary.port());
    let holder = connect(&format!("{}?replicas=0", redis.primary.url_at(link.port()))).await;
    lock(&holder, "first").await.unlock().await.unwrap();
    redis.replica.call::<()>(&["REPLICAOF", "NO", "ONE"]);
    let worker = Worker::start(&holder, "order").await;
    let port = redis.replica.port().to_string();
    link.silence(Direction::Both);
    redis.primary.call::<()>(&["REPLICAOF", "127.0.0.1", &port]);
    redis.primary.wait_until_following();
    redis.primary.call::<()>(&["REPLICAOF", "NO", "ONE"]);
    let heir = try_as_a_newcomer(&redis.url()).await;
    worker.expect_stopped_for(&heir, "failback").await;
}

#[tokio::test]
#[ignore = "needs redis-server and libfaketime"]
async fn after_the_clock_jumps_past_a_lease_for_a_rival_that_was_connected() {
    let server = RedisServer::start_with(&RedisConfig::default().shiftable_clock());
    let link = Proxy::start(server.port());
    let worker = Worker::start(&connect(&server.url_at(link.port())).await, "order").await;
    let rival = connect(&server.url()).await;
    link.silence(Direction::Both);
    server.shift_clock(7200);
    worker
        .expect_stopped_for(&lock(&rival, "order").await, "jump")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server and libfaketime"]
async fn a_holder_notices_a_jump_of_the_clock_and_a_step_back_stops_no_grants() {
    let server = RedisServer::start_with(&RedisConfig::default().shiftable_clock());
    let client = connect(&server.url()).await;
    let worker = Worker::start(&client, "order").await;
    server.shift_clock(7200);
    assert!(timeout(SOON, worker.task).await.unwrap().unwrap().is_err());
    let before = lock(&client, "before").await;
    server.shift_clock(0);
    assert!(try_as_a_newcomer(&server.url()).await.fence() > before.fence());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_a_forced_unlock_of_a_holder_that_cannot_be_told() {
    let server = RedisServer::start();
    let link = Proxy::start(server.port());
    let worker = Worker::start(&connect(&server.url_at(link.port())).await, "order").await;
    let operator = connect(&server.url()).await;
    link.silence(Direction::Both);
    let forcing = operator.clone();
    tokio::spawn(async move { forcing.force_unlock("order").await });
    worker
        .expect_stopped_for(&lock(&operator, "order").await, "force")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_holder_without_pub_sub_learns_of_a_forced_unlock_from_the_marker() {
    let config = RedisConfig::default().user("locks", "secret", "~* resetchannels +@all");
    let server = RedisServer::start_with(&config);
    let holder = connect(&server.url()).await;
    let (forced, spared) = (
        Worker::start(&holder, "order").await,
        Worker::start(&holder, "other").await,
    );
    assert!(
        connect(&server.url())
            .await
            .force_unlock("order")
            .await
            .unwrap()
    );
    assert!(timeout(SOON, forced.task).await.unwrap().unwrap().is_err());
    assert!(spared.works_within(SOON).await);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn connecting_starts_the_grace_period_and_a_later_client_does_not_wait() {
    let server = RedisServer::start();
    let marker = || call::<String>(&server, &[b"GET", MARKER]);
    drop(Client::connect(server.url()).await.unwrap());
    let first = marker();
    sleep(DEFAULT_GRACE).await;
    server.call::<()>(&["SCRIPT", "FLUSH"]);
    server.call::<()>(&["CONFIG", "RESETSTAT"]);
    let _guard = try_as_a_newcomer(&server.url()).await;
    assert_eq!(marker(), first);
    // A refused acquire would have asked for the key's type, as the ping and the probe each do.
    assert!(server.info("cmdstat_type").unwrap().starts_with("calls=2,"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_url_sets_the_grace_period_or_turns_it_off() {
    let server = RedisServer::start();
    try_as_a_newcomer(&format!("{}?grace=0s", server.url()))
        .await
        .unlock()
        .await
        .unwrap();
    assert!(!call::<bool>(&server, &[b"EXISTS", MARKER]));
    let start = Instant::now();
    let _guard = lock(
        &connect(&format!("{}?grace=3s", server.url())).await,
        "order",
    )
    .await;
    assert!(start.elapsed() >= Duration::from_millis(2990));
}
