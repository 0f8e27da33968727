//! How much is asked of the server. A slow machine only lowers these counts.

use std::time::{Duration, Instant};

use dlock_tests::process::wait_until;
use dlock_tests::servers::redis::RedisServer;
use tokio::time::sleep;

use crate::support::{connect, lock, queue_for};

/// Commands since the last reset, those in scripts too, apart from the harness's own.
fn commands(server: &RedisServer) -> u64 {
    let stats: String = server.call(&["INFO", "commandstats"]);
    let own = ["auth", "client", "config"].map(|name| format!("cmdstat_{name}"));
    let lines = stats
        .lines()
        .filter(|line| !own.iter().any(|name| line.starts_with(name)));
    let calls = lines.filter_map(|line| line.split_once(":calls=")?.1.split(',').next());
    calls.map(|calls| calls.parse::<u64>().unwrap()).sum()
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
async fn waiting_costs_under_five_commands_a_second_and_idling_under_one() {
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
    let (waiting, idling) = (commands(&busy), commands(&quiet));
    let seconds = start.elapsed().as_secs();
    assert!(
        0 < waiting && waiting < 5 * seconds,
        "{waiting} in {seconds} s"
    );
    assert!(idling < seconds, "{idling} in {seconds} s");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_uncontended_cycle_touches_no_queue_and_publishes_nothing() {
    let server = RedisServer::start();
    let client = connect(&server.url()).await;
    reset_once_subscribed(&server, 1).await;
    for index in 0..100 {
        lock(&client, &format!("order:{index}"))
            .await
            .unlock()
            .await
            .unwrap();
    }
    assert!(
        server
            .info("cmdstat_evalsha")
            .unwrap()
            .starts_with("calls=200,")
    );
    assert_eq!(server.info("cmdstat_type"), None);
    assert_eq!(server.info("cmdstat_publish"), None);
}
