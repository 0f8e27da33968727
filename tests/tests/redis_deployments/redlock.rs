//! Redlock: a majority of independent nodes decides.

use std::cell::Cell;
use std::time::{Duration, Instant};

use dlock::{Client, Error};
use dlock_tests::process::wait_until;
use dlock_tests::proxy::{Direction, Proxy};
use dlock_tests::servers::redis::{RedisConfig, RedisServer, RedlockNodes, with_parameters};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::support::{SHORT_LEASE, SOON, config_error, expect_busy, expect_unavailable, lock};

/// Three nodes that are old enough to vote, each behind a proxy.
fn start() -> RedlockNodes {
    let redis = RedlockNodes::start(&RedisConfig::default().proxied(), 3);
    redis.wait_until_older_than(SHORT_LEASE);
    redis
}

async fn connect(url: &str) -> Client {
    let url = with_parameters(url, &format!("max_lease={}s", SHORT_LEASE.as_secs()));
    let client = Client::builder(url).lease(SHORT_LEASE).wait(SOON);
    client.connect().await.expect("connect")
}

fn has_order(node: &RedisServer) -> bool {
    node.call(&["EXISTS", "lock:order"])
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_slow_minority_slows_nothing() {
    const DELAY: Duration = Duration::from_millis(750);
    let redis = start();
    let client = connect(&redis.url()).await;
    redis.nodes[0].link().delay(Direction::Both, DELAY);

    let start = Instant::now();
    for _ in 0..20 {
        lock(&client, "order").await.unlock().await.unwrap();
    }
    // Waiting for the slow node would take eight times this long.
    assert!(start.elapsed() < 10 * DELAY, "{:?}", start.elapsed());

    // The slow node applies it all late, and is left with nothing.
    redis.nodes[0].link().delay(Direction::Both, Duration::ZERO);
    wait_until("the slow node to catch up", || !has_order(&redis.nodes[0]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_minority_grants_and_renews_nothing() {
    let redis = start();
    let client = connect(&redis.url()).await;
    let guard = lock(&client, "order").await;
    wait_until("all nodes to have the key", || {
        redis.nodes.iter().all(has_order)
    });

    redis.nodes[1..]
        .iter()
        .for_each(|node| node.link().refuse());
    expect_unavailable(client.mutex("other").try_lock().await);
    wait_until("the key to expire on the majority", || {
        !redis.nodes[1..].iter().any(has_order)
    });
    assert!(!guard.is_held());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_owner_that_wins_only_a_minority_takes_its_entry_back() {
    let redis = start();
    for node in &redis.nodes[1..] {
        node.call::<()>(&["SET", "lock:order", "another client"]);
    }
    let client = connect(&redis.url()).await;
    let mutex = client.mutex("order").lease(SHORT_LEASE);
    assert!(mutex.try_lock().await.unwrap().is_none());
    wait_until("the minority's entry to go", || !has_order(&redis.nodes[0]));
    assert_eq!(redis.nodes[0].info("expired_keys").as_deref(), Some("0"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_won_by_a_bare_majority_spreads_long_before_its_first_renewal() {
    let redis = RedlockNodes::start(&RedisConfig::default(), 3);
    let lease = 5 * SHORT_LEASE;
    redis.wait_until_older_than(lease);
    let client = crate::support::connect(&with_parameters(&redis.url(), "max_lease=15s")).await;
    // A client confirms its holds whenever it starts to listen, which would spread them too.
    wait_until("the client to listen", || {
        let channels = |node: &RedisServer| node.info("pubsub_channels");
        (redis.nodes.iter()).all(|node| channels(node).as_deref() == Some("1"))
    });

    let dissenter = &redis.nodes[0];
    dissenter.call::<()>(&["SET", "lock:order", "a rival's vote", "PX", "200"]);
    let guard = client.mutex("order").lease(lease).lock().await.unwrap();
    let start = Instant::now();
    wait_until("the third node to have the hold", || {
        let value: Option<String> = dissenter.call(&["GET", "lock:order"]);
        value.is_some_and(|value| value.starts_with("dlock:"))
    });
    assert!(start.elapsed() < lease / 4, "{:?}", start.elapsed());
    redis.nodes[1].process().kill();
    guard.unlock().await.unwrap();
}

/// The nodes are young, so the next owner needs all three.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_node_that_missed_a_release_is_sent_it_again() {
    let redis = RedlockNodes::start(&RedisConfig::default().proxied(), 3);
    let client = crate::support::connect(&redis.url()).await;
    let guard = client.mutex("order").lease(2 * SOON).lock().await.unwrap();
    redis.nodes[0].link().refuse();
    guard.unlock().await.unwrap();
    assert!(has_order(&redis.nodes[0]));

    redis.nodes[0].link().heal();
    lock(&client, "order").await.unlock().await.unwrap();
}

/// The nodes' counters are far apart, as if their clocks were, and each majority leaves one node out.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn fences_rise_from_one_majority_to_the_next() {
    let redis = start();
    let client = connect(&redis.url()).await;
    let mut last = lock(&client, "order").await.fence();
    client.close().await;
    last += 3_600_000_000;
    let mut set = redis::cmd("SET");
    set.arg(b"lock:\xfffence").arg(last);
    set.exec(&mut redis.nodes[0].connection()).unwrap();

    for absent in [2, 0, 1, 2] {
        redis.nodes[absent].link().refuse();
        let guard = lock(&connect(&redis.url()).await, "order").await;
        assert!(guard.fence() > last, "{} after {last}", guard.fence());
        last = guard.fence();
        guard.unlock().await.unwrap();
        redis.nodes[absent].link().heal();
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_is_refilled_on_nodes_that_restart_one_after_another() {
    let redis = start();
    let client = connect(&redis.url()).await;
    let guard = lock(&client, "order").await;
    for node in &redis.nodes {
        wait_until("all nodes to have the key", || {
            guard.check().expect("the hold has lasted");
            redis.nodes.iter().all(has_order)
        });
        node.restart();
    }
    redis.wait_until_older_than(SHORT_LEASE);
    expect_busy(&connect(&redis.url()).await, "order").await;
    guard.unlock().await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_that_a_majority_has_forgotten_is_lost_and_not_refilled() {
    let redis = start();
    let client = connect(&redis.url()).await;
    let guard = lock(&client, "order").await;
    for node in &redis.nodes {
        node.link().refuse();
    }
    redis.nodes[1..].iter().for_each(RedisServer::restart);
    for node in &redis.nodes {
        node.link().heal();
    }
    timeout(SOON, guard.lost()).await.expect("a loss");
    assert!(!redis.nodes[1..].iter().any(has_order));
}

/// The classic failure: the holder has two nodes, and a restart lets a rival have two as well.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_restarted_node_does_not_help_to_grant_a_held_key() {
    let redis = start();
    let links: Vec<_> = redis.ports().into_iter().map(Proxy::start).collect();
    links[2].refuse();
    let holder = connect(&redis.url_at(&links.iter().map(Proxy::port).collect::<Vec<_>>())).await;
    let rival = connect(&redis.url()).await;
    let guard = lock(&holder, "order").await;

    links.iter().for_each(|link| link.silence(Direction::Both));
    redis.nodes[1].restart();
    let heir = lock(&rival, "order").await;
    assert!(!guard.is_held());
    assert!(heir.fence() > guard.fence());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn new_nodes_grant_only_when_all_agree() {
    let redis = RedlockNodes::start(&RedisConfig::default(), 3);
    let url = with_parameters(&redis.url(), "max_lease=1h");
    let client = crate::support::connect(&url).await;
    lock(&client, "order").await.unlock().await.unwrap();
    redis.nodes[0].process().kill();
    expect_unavailable(client.mutex("order").try_lock().await);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_redlock_cannot_keep_safe_is_refused() {
    let redis = RedlockNodes::start(&RedisConfig::default(), 3);
    let client = connect(&redis.url()).await;
    let long = client.mutex("order").lease(2 * SHORT_LEASE).lock().await;
    let message = long.unwrap_err().to_string();
    assert!(message.contains("max_lease"), "{message}");

    let permit = client.semaphore("pool", 2).acquire().await;
    assert!(
        matches!(permit, Err(Error::Unsupported { .. })),
        "{permit:?}"
    );

    // One server under two addresses would vote twice.
    let alias = Proxy::start(redis.nodes[0].port());
    for second in [redis.nodes[0].port(), alias.port()] {
        let ports = [redis.nodes[0].port(), second, redis.nodes[1].port()];
        config_error(Client::connect(redis.url_at(&ports)).await);
    }
}

/// Each host is nearest to another server, so each wins one vote. New servers must all agree.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn exactly_one_of_three_hosts_runs_when_the_vote_is_split() {
    let redis = RedlockNodes::start(&RedisConfig::default(), 3);
    let (mut links, mut hosts) = (Vec::new(), Vec::new());
    for nearest in redis.ports() {
        let own = redis.ports().into_iter().map(|port| {
            let link = Proxy::start(port);
            let delay = if port == nearest { 0 } else { 1 };
            link.delay(Direction::Both, Duration::from_millis(delay));
            link
        });
        let own: Vec<_> = own.collect();
        let ports: Vec<_> = own.iter().map(Proxy::port).collect();
        hosts.push(connect(&redis.url_at(&ports)).await);
        links.push(own);
    }
    let expect_one_run_each_tick = async |name: &str| {
        for tick in 0..30 {
            let (key, runs, refusals) = (format!("{name}:{tick}"), Cell::new(0), Cell::new(0));
            let job = async || {
                runs.set(runs.get() + 1);
                while runs.get() + refusals.get() < 3 {
                    sleep(Duration::from_millis(1)).await;
                }
                Ok::<_, Error>(())
            };
            join_all(hosts.iter().map(async |host| {
                let outcome = host.mutex(&key).try_run(|_| job()).await.unwrap();
                refusals.set(refusals.get() + u32::from(outcome.is_none()));
            }))
            .await;
            assert_eq!(runs.get(), 1, "{key}");
        }
    };
    expect_one_run_each_tick("new").await;
    redis.wait_until_older_than(SHORT_LEASE);
    expect_one_run_each_tick("old").await;
    redis.nodes[0].process().kill();
    expect_one_run_each_tick("one-down").await;
}
