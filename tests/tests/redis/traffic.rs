//! How much is asked of the server. A slow machine only lowers these counts.

use std::time::{Duration, Instant};

use dlock_tests::process::wait_until;
use dlock_tests::servers::redis::RedisServer;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::support::{LONG_LEASE, connect, keep_value, lock, queue_for};

fn calls(server: &RedisServer, command: &str) -> u64 {
    let stats = server
        .info(&format!("cmdstat_{command}"))
        .unwrap_or_default();
    let calls = stats
        .strip_prefix("calls=")
        .and_then(|rest| rest.split(',').next());
    calls.map_or(0, |calls| calls.parse().unwrap())
}

/// Requests since the last reset. `INFO` only ever goes along with a script.
fn requests(server: &RedisServer) -> u64 {
    ["evalsha", "eval", "ping"]
        .map(|command| calls(server, command))
        .iter()
        .sum()
}

async fn reset_once_subscribed(server: &RedisServer, clients: usize) {
    wait_until("clients to subscribe", || {
        server.info("pubsub_channels") == Some(clients.to_string())
    });
    // Subscribing makes a client confirm its holds and places.
    sleep(Duration::from_millis(500)).await;
    server.call::<()>(&["CONFIG", "RESETSTAT"]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn holding_and_waiting_cost_under_five_requests_a_second_and_idling_under_one() {
    let (busy, quiet) = (RedisServer::start(), RedisServer::start());
    let (holder, other) = (connect(&busy.url()).await, connect(&busy.url()).await);
    let _idle = connect(&quiet.url()).await;
    let mutex = holder.mutex("order").lease(Duration::from_secs(3600));
    let _guard = mutex.lock().await.unwrap();
    let _first = queue_for(&other, "order").await;
    let _rest: Vec<_> = (0..1000)
        .map(|_| tokio::spawn(other.mutex("order").lock()))
        .collect();
    reset_once_subscribed(&busy, 2).await;
    reset_once_subscribed(&quiet, 1).await;

    busy.call::<()>(&["CONFIG", "RESETSTAT"]);
    let start = Instant::now();
    sleep(Duration::from_secs(8)).await;
    let (waiting, idling) = (requests(&busy), requests(&quiet));
    let seconds = start.elapsed().as_secs();
    assert!(
        0 < waiting && waiting < 5 * seconds,
        "{waiting} in {seconds} s"
    );
    assert!(idling < seconds, "{idling} in {seconds} s");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_uncontended_cycle_is_two_requests_and_touches_no_queue() {
    let server = RedisServer::start();
    let client = connect(&server.url()).await;
    lock(&client, "first").await.unlock().await.unwrap();
    reset_once_subscribed(&server, 1).await;
    let start = Instant::now();
    for index in 0..100 {
        let guard = lock(&client, &format!("order:{index}")).await;
        guard.unlock().await.unwrap();
    }
    // A slow run also has confirmations in it, and verifies the marker once a second.
    let slack = 3 * start.elapsed().as_secs() + 2;
    assert!((200..=200 + slack).contains(&calls(&server, "evalsha")));
    assert!(calls(&server, "time") <= 100 + slack);
    assert!(calls(&server, "mget") <= 200 + slack);
    assert_eq!(calls(&server, "type") + calls(&server, "publish"), 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_burst_is_taken_together_by_the_best_command_that_the_server_has() {
    let server = RedisServer::start();
    let has_msetex = server.try_call::<()>(&["MSETEX", "1", "any", ""]).is_ok();
    let client = connect(&server.url()).await;
    lock(&client, "first").await.unlock().await.unwrap();
    server.call::<()>(&["HSET", "lock:7", "theirs", "1"]);
    server.call::<()>(&["CONFIG", "RESETSTAT"]);
    let tries = (0..1000).map(|key| client.mutex(key.to_string()).try_lock());
    for (key, tried) in join_all(tries).await.iter().enumerate() {
        let left: i64 = server.call(&["PTTL", &format!("lock:{key}")]);
        let is_taken = tried.as_ref().unwrap().is_some();
        assert_eq!(
            [is_taken, (1..=30_000).contains(&left)],
            [key != 7; 2],
            "{key}: {left}"
        );
    }
    let used = ["msetex", "msetnx"].map(|command| calls(&server, command) > 0);
    assert_eq!(used, [has_msetex, !has_msetex]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_large_group_is_not_read_for_each_member_that_expires() {
    let server = RedisServer::start();
    let client = connect(&server.url()).await;
    lock(&client, "first").await.unlock().await.unwrap();
    // The readers of a process that has died, which expire one in each millisecond.
    let fill = "local time = redis.call('TIME')
        local now = time[1] * 1000 + math.floor(time[2] / 1000)
        for index = 1, 20000 do
          redis.call('HSET', KEYS[1], string.format('dlock:%032x=', index), string.format('%d:1:1:1:host', now + index))
        end
        redis.call('HSET', KEYS[1], 'dlock:group', string.format('s:%d:%d', now, now + 20000))";
    server.call::<()>(&["EVAL", fill, "1", "lock:book"]);
    let start = Instant::now();
    for _ in 0..200 {
        let reader = client.rwlock("book").read().await.unwrap();
        reader.unlock().await.unwrap();
    }
    let (scans, millis) = (
        calls(&server, "hgetall"),
        start.elapsed().as_millis() as u64,
    );
    assert!(
        (1..=2 + millis / 250).contains(&scans),
        "{scans} in {millis} ms"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_burst_of_large_values_after_small_ones_comes_in_small_replies() {
    let server = RedisServer::start();
    let (client, large) = (connect(&server.url()).await, "x".repeat(100_000));
    let keys = Vec::from_iter((0..120).map(|key| format!("large{key}")));
    for key in &keys {
        keep_value(&client, key, &large, LONG_LEASE).await;
    }
    for _ in 0..10 {
        keep_value(&client, "small", "x", LONG_LEASE).await;
    }
    server.call::<()>(&["CONFIG", "RESETSTAT"]);
    let read = async |key: &String| keep_value(&client, key, "another run", LONG_LEASE).await;
    let values = join_all(keys.iter().map(read)).await;
    assert!(values.iter().all(|value| *value == large));
    // No reply has more than eleven of them.
    assert!(requests(&server) >= 11, "{}", requests(&server));
}
