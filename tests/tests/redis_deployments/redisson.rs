//! `layout=redisson` beside the real Redisson.

use std::time::{Duration, Instant};

use dlock::Client;
use dlock_tests::interop::{Peer, java};
use dlock_tests::process::wait_until;
use dlock_tests::servers::redis::{RedisCluster, RedisConfig, RedisServer, with_parameters};
use tokio::time::timeout;

use crate::support::{
    SHORT_LEASE, SOON, Waiter, connect, expect_busy, expect_no_lost_update, lock,
};

#[tokio::test]
#[ignore = "needs redis-server, Java and Maven"]
async fn one_server() {
    let redis = RedisServer::start();
    share_locks("single", &redis.url(), &[redis]).await;
}

#[tokio::test]
#[ignore = "needs redis-server, Java and Maven"]
async fn cluster() {
    let redis = RedisCluster::start(&RedisConfig::default(), 0);
    share_locks("cluster", &redis.url(), &redis.nodes).await;
}

async fn share_locks(deployment: &str, url: &str, servers: &[RedisServer]) {
    let mut command = java("redisson", "Peer");
    let redisson = Peer::start(command.args([deployment, &servers[0].url()]));
    let client = connect(&with_parameters(url, "layout=redisson")).await;
    // Redisson names its channel and its counter differently if the lock's name has a brace.
    for name in ["order:42", "{tenant}:order"] {
        each_excludes_the_other(&redisson, &client, name).await;
        each_wakes_the_other(&redisson, &client, name, servers).await;
        fences_form_one_sequence(&redisson, &client, name).await;
        each_can_force_the_others_lock(&redisson, &client, name).await;
    }
    expect_no_lost_update(&redisson, "counter", &client, "counter").await;
}

async fn each_excludes_the_other(redisson: &Peer, client: &Client, name: &str) {
    let guard = lock(client, name).await;
    assert_eq!(redisson.ask(&format!("try-lock {name}")), "false");
    guard.unlock().await.unwrap();

    assert_eq!(redisson.ask(&format!("try-lock {name}")), "true");
    expect_busy(client, name).await;
    assert_eq!(client.holders(name).await.unwrap().len(), 1);
    redisson.ask(&format!("unlock {name}"));
}

/// Unless it hears a message, Redisson sleeps for the whole lease, which is longer than it is given.
async fn each_wakes_the_other(
    redisson: &Peer,
    client: &Client,
    name: &str,
    servers: &[RedisServer],
) {
    let has_listener = || {
        let lists = |server: &RedisServer, kind| {
            let channels: Vec<String> = server.call(&["PUBSUB", kind, "redisson_lock__channel:*"]);
            !channels.is_empty()
        };
        (servers.iter()).any(|server| lists(server, "CHANNELS") || lists(server, "SHARDCHANNELS"))
    };
    let (mut to_java, mut to_rust) = (Vec::new(), Vec::new());
    let mut guard = lock(client, name).await;
    for _ in 0..15 {
        wait_until("dlock to stop listening", || !has_listener());
        redisson.send(&format!("lock {name}"));
        wait_until("Redisson to listen", has_listener);
        assert_eq!(redisson.answer_within(Duration::from_millis(40)), None);
        let start = Instant::now();
        guard.unlock().await.unwrap();
        redisson.answer_within(SOON).expect("Redisson was woken");
        to_java.push(start.elapsed());

        wait_until("Redisson to stop listening", || !has_listener());
        let waiter = Waiter::queue(client, name).await;
        wait_until("dlock to listen", has_listener);
        assert!(waiter.is_waiting());
        let start = Instant::now();
        redisson.send(&format!("unlock {name}"));
        guard = waiter.granted().await;
        to_rust.push(start.elapsed());
        redisson.answer();
    }
    guard.unlock().await.unwrap();

    for (direction, mut times) in [("to Java", to_java), ("to Rust", to_rust)] {
        times.sort();
        println!("median hand-over {direction}: {:?}", times[times.len() / 2]);
    }
}

async fn fences_form_one_sequence(redisson: &Peer, client: &Client, name: &str) {
    let mut fences: Vec<u64> = Vec::new();
    for _ in 0..5 {
        let token = redisson.ask(&format!("lock-fenced {name}"));
        fences.push(token.parse().expect("a token"));
        // Several tasks wait, so that the key is also handed over without asking the store.
        let mutex = client.mutex(name);
        let turns = [(); 3].map(|()| {
            tokio::spawn(mutex.run(|guard| async move { Ok::<_, dlock::Error>(guard.fence()) }))
        });
        redisson.ask(&format!("unlock {name}"));
        let mut ours = Vec::new();
        for turn in turns {
            ours.push(turn.await.unwrap().unwrap());
        }
        ours.sort_unstable();
        fences.extend(ours);
    }
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

async fn each_can_force_the_others_lock(redisson: &Peer, client: &Client, name: &str) {
    redisson.ask(&format!("lock {name}"));
    assert!(client.force_unlock(name).await.unwrap());

    let mutex = client.mutex(name).lease(SHORT_LEASE);
    let guard = mutex.try_lock().await.unwrap().expect("a free key");
    redisson.ask(&format!("force-unlock {name}"));
    timeout(SOON, guard.lost()).await.expect("a loss");
}
