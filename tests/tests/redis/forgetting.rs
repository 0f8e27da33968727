//! A server that forgets its scripts, its keys or its clients.

use std::time::Duration;

use dlock::Error;
use dlock_tests::servers::redis::{RedisConfig, RedisServer};
use tokio::time::timeout;

use crate::support::{COUNTER, SOON, call, connect, lock, queue_for};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn lost_scripts_and_connections_cost_no_hold_and_no_place() {
    let server = RedisServer::start();
    let (holder, other) = (connect(&server.url()).await, connect(&server.url()).await);
    let faults: [&[&str]; 3] = [
        &["SCRIPT", "FLUSH"],
        &["CLIENT", "KILL", "TYPE", "normal"],
        &["CLIENT", "KILL", "TYPE", "pubsub"],
    ];
    for fault in faults {
        let guard = lock(&holder, "order").await;
        let waiter = queue_for(&other, "order").await;
        server.call::<()>(fault);
        assert!(!waiter.is_finished());
        guard.unlock().await.unwrap();
        waiter.await.unwrap().unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_survives_a_restart_that_keeps_the_data() {
    let config = RedisConfig::default()
        .set("appendonly yes")
        .set("appendfsync always");
    let server = RedisServer::start_with(&config);
    let client = connect(&server.url()).await;
    let guard = lock(&client, "order").await;
    server.restart();
    let _fresh = lock(&client, "fresh").await;
    guard.unlock().await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn fences_rise_across_wipes_and_past_a_counter_that_leads_the_clock() {
    let server = RedisServer::start();
    // With no grace period, the clock has not moved on since the wipe.
    let client = connect(&format!("{}?grace=0s", server.url())).await;
    let mut last = 0;
    for _ in 0..50 {
        let guard = lock(&client, "order").await;
        assert!(guard.fence() > last);
        guard.unlock().await.unwrap();
        last = call(&server, &[b"GET", COUNTER]);
        server.call::<()>(&["FLUSHALL"]);
    }
    // As if the clock had gone back by an hour.
    last += 3_600_000_000;
    call::<()>(&server, &[b"SET", COUNTER, last.to_string().as_bytes()]);
    assert_eq!(lock(&client, "order").await.fence(), last + 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_server_refuses_a_newcomer_and_still_renews_and_releases() {
    let server = RedisServer::start();
    let client = connect(&server.url()).await;
    let lease = Duration::from_secs(3);
    let guard = client.mutex("held").lease(lease).lock().await.unwrap();
    let reader = client.rwlock("book").lease(lease).read().await.unwrap();
    // Redis lets a script go on once it has written, so a grant could ride on a holder's renewal.
    let other = connect(&server.url()).await;
    server.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let error = other.mutex("order").wait(lease).lock().await.unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }), "{error:?}");
    assert!(error.to_string().contains("OOM"), "{error}");
    assert!(timeout(lease / 3, guard.lost()).await.is_err());
    timeout(SOON, guard.unlock()).await.unwrap().unwrap();
    reader.unlock().await.unwrap();
    assert!(!server.call::<bool>(&["EXISTS", "lock:held"]));
}
