//! What locks cost in traffic and memory.

use std::time::{Duration, Instant};

use dlock::{Client, Guard, LossReason};
use dlock_tests::process::PATIENCE;
use dlock_tests::proxy::{Direction, Proxy};
use dlock_tests::servers::ensemble::Setup;
use futures_util::future::try_join_all;

use crate::support::{Store, connect, queue, soon};

on_both![
    a_call_costs_no_more_beside_5000_sharers_than_beside_500,
    a_long_queue_of_sharers_keeps_its_rules,
    many_sharers_need_few_watches_and_still_hear_of_a_removal,
    a_try_succeeds_after_a_nat_has_forgotten_the_connection,
];

const PERMITS: u32 = 10_000;

async fn take_permits(client: &Client, permits: u32, count: usize) -> Vec<Guard> {
    let mut guards = Vec::new();
    for start in (0..count).step_by(250) {
        let calls =
            (start..count.min(start + 250)).map(|_| client.semaphore("a", permits).acquire());
        guards.extend(try_join_all(calls).await.unwrap());
    }
    guards
}

/// Time depends on the machine's load, so this counts the bytes that it comes from.
async fn a_call_costs_no_more_beside_5000_sharers_than_beside_500<S: Store>() {
    const CALLS: u32 = 100;
    let store = S::start(Setup::SINGLE);
    let link = Proxy::start(store.members()[0].port);
    let crowd = connect(&store.url()).await;
    let client = connect(&S::url_at(link.port())).await;
    let cycle = async || {
        let (start, before) = (Instant::now(), link.bytes(Direction::Replies));
        take_permits(&client, PERMITS, 1)
            .await
            .remove(0)
            .unlock()
            .await
            .unwrap();
        (link.bytes(Direction::Replies) - before, start.elapsed())
    };
    let (mut guards, mut bytes) = (Vec::new(), Vec::new());
    for sharers in [500, 5000] {
        guards.extend(take_permits(&crowd, PERMITS, sharers - guards.len()).await);
        let (mut sizes, mut times) = (Vec::new(), Vec::new());
        for _ in 0..CALLS {
            let (size, time) = cycle().await;
            sizes.push(size);
            times.push(time);
        }
        sizes.sort();
        times.sort();
        let middle = sizes.len() / 2;
        println!(
            "{sharers} sharers: {} bytes and {:?} a cycle",
            sizes[middle], times[middle]
        );
        bytes.push(sizes[middle]);
    }
    assert!(bytes[1] <= 2 * bytes[0], "{bytes:?}");
}

async fn a_long_queue_of_sharers_keeps_its_rules<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let clients = [connect(&store.url()).await, connect(&store.url()).await];
    let mut permits = Vec::new();
    for turn in 0..160 {
        let permit = clients[turn % 2].semaphore("a", 150).try_acquire().await;
        permits.extend(permit.unwrap());
    }
    assert_eq!(permits.len(), 150);

    let mut readers = Vec::new();
    for _ in 0..100 {
        readers.push(clients[0].rwlock("b").read().await.unwrap());
    }
    let writer = queue(&clients[1], "b", 1).await;
    assert!(clients[0].rwlock("b").try_read().await.unwrap().is_none());
    drop(readers);
    drop(soon(writer).await.unwrap());
}

async fn many_sharers_need_few_watches_and_still_hear_of_a_removal<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let client = connect(&store.url()).await;
    // No renewal comes in time to tell of the removal.
    let semaphore = client.semaphore("a", PERMITS).lease(PATIENCE * 5);
    let mut guards = Vec::new();
    for _ in 0..400 {
        guards.push(semaphore.acquire().await.unwrap());
    }
    let before = store.contents();
    let last = semaphore.acquire().await.unwrap();
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert!(store.figure(S::WATCHES) < 200.0);

    let is_new = |name: &String| !before.contains(name) && name.contains("lock:a/");
    store.delete(&store.contents().into_iter().find(is_new).unwrap());
    assert_eq!(soon(last.lost()).await, LossReason::Removed);
    assert!(guards.iter().all(Guard::is_held));
}

async fn a_try_succeeds_after_a_nat_has_forgotten_the_connection<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let link = Proxy::start(store.members()[0].port);
    let client = connect(&S::url_at(link.port())).await;
    client
        .mutex("a")
        .lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_millis(200)).await;
    link.strand();
    assert!(client.mutex("a").try_lock().await.unwrap().is_some());
}

/// It measures its whole process, so it runs again in one of its own.
#[cfg(all(feature = "etcd", target_os = "linux"))]
#[tokio::test]
#[ignore = "needs etcd"]
async fn a_hold_on_etcd_takes_under_3_kb() {
    use dlock_tests::process::wait_until;
    use dlock_tests::servers::ensemble::Ensemble;
    use dlock_tests::servers::etcd::Etcd;

    const ALONE: &str = "DLOCK_TEST_RUNS_ALONE";
    const HOLDS: usize = 4000;
    if std::env::var_os(ALONE).is_none() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.args([
            "--ignored",
            "--nocapture",
            "--exact",
            "cost::a_hold_on_etcd_takes_under_3_kb",
        ]);
        let output = again.env(ALONE, "1").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        println!("{report}{}", String::from_utf8_lossy(&output.stderr));
        return assert!(output.status.success() && report.contains("bytes a hold"));
    }
    let etcd = Etcd::start(Setup::SINGLE);
    let client = connect(&etcd.url()).await;
    let mut guards = Vec::new();
    let mut grow_to = async |holds: usize| {
        for start in (guards.len()..holds).step_by(250) {
            let calls = (start..start + 250).map(|key| client.mutex(key.to_string()).lock());
            guards.extend(try_join_all(calls).await.unwrap());
        }
        wait_until("the watches", || etcd.figure(Etcd::WATCHES) >= holds as f64);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status
            .lines()
            .find(|line| line.starts_with("RssAnon:"))
            .unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<usize>()
            .unwrap()
            * 1024
    };
    let before = grow_to(1000).await;
    let each = grow_to(1000 + HOLDS).await.saturating_sub(before) / HOLDS;
    println!("{each} bytes a hold");
    assert!(each < 3000);
}
