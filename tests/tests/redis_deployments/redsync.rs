//! The default layout beside go-redsync, a `SET NX PX` client.

use dlock_tests::interop::{Peer, go};
use dlock_tests::servers::redis::{RedisConfig, RedisServer, RedlockNodes};

use crate::support::{Waiter, connect, expect_busy, expect_no_lost_update, lock};

#[tokio::test]
#[ignore = "needs redis-server and Go"]
async fn one_server() {
    let redis = RedisServer::start();
    share_locks(&[redis.port()], &redis.url()).await;
}

#[tokio::test]
#[ignore = "needs redis-server and Go"]
async fn redlock() {
    let redis = RedlockNodes::start(&RedisConfig::default(), 3);
    share_locks(&redis.ports(), &redis.url()).await;
}

async fn share_locks(ports: &[u16], url: &str) {
    let addresses = ports.iter().map(|port| format!("127.0.0.1:{port}"));
    let redsync = Peer::start(go("redsync").args(addresses));
    let client = connect(url).await;

    let guard = lock(&client, "order").await;
    assert_eq!(redsync.ask("try-lock lock:order"), "false");
    guard.unlock().await.unwrap();

    redsync.ask("lock lock:order");
    expect_busy(&client, "order").await;
    let waiter = Waiter::queue(&client, "order").await;
    // It publishes nothing, and its lease is longer than the waiter is given.
    redsync.ask("unlock lock:order");
    let _guard = waiter.granted().await;

    expect_no_lost_update(&redsync, "lock:counter", &client, "counter").await;
}
