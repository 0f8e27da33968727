//! Servers that are driven to evict.

use std::time::Duration;

use dlock_tests::process::wait_until;
use dlock_tests::proxy::{Direction, Proxy};
use dlock_tests::servers::redis::{LimitingProxy, Limits, RedisConfig, RedisServer};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::support::{
    LEDGER, LONG_LEASE, SOON, Worker, call, connect, is_busy, keep_value, lock, stored_names,
};

fn evicting(policy: &str) -> RedisServer {
    let config = RedisConfig::default()
        .set("maxmemory 4mb")
        .set("maxmemory-samples 64");
    RedisServer::start_with(&config.set(format!("maxmemory-policy {policy}")))
}

/// Fills the server as a cache would, until it has evicted all of these keys.
fn evict(server: &RedisServer, names: &[&[u8]]) {
    let mut connection = server.connection();
    wait_until("the keys to be evicted", || {
        let mut fill = redis::pipe();
        for _ in 0..200 {
            fill.set_ex(
                format!("cache:{}", fastrand::u64(..)),
                &[0u8; 8192][..],
                86_400,
            );
        }
        // Some may be refused for lack of memory. `TYPE` does not count as a use of a key.
        let _ = fill.exec(&mut connection);
        names
            .iter()
            .all(|name| call::<String>(server, &[b"TYPE", name]) == "none")
    });
}

async fn expect_holds_to_survive(server: &RedisServer, url: &str) {
    let (holder, rival) = (connect(url).await, connect(url).await);
    let mutex = holder
        .mutex("order")
        .lease(LONG_LEASE)
        .lock()
        .await
        .unwrap();
    let reader = holder
        .rwlock("book")
        .lease(LONG_LEASE)
        .read()
        .await
        .unwrap();
    let permit = holder
        .semaphore("pool", 1)
        .lease(LONG_LEASE)
        .acquire()
        .await
        .unwrap();
    let job = holder
        .mutex("job")
        .min_hold(LONG_LEASE)
        .lock()
        .await
        .unwrap();
    job.unlock().await.unwrap();
    keep_value(&holder, "charge", "first", LONG_LEASE).await;
    evict(server, &[b"lock:order", b"lock:job", b"lock:charge"]);
    assert_eq!(
        keep_value(&rival, "charge", "second", LONG_LEASE).await,
        "first"
    );
    for key in ["order", "book", "pool", "job"] {
        assert!(is_busy(&rival, key).await, "{url}: {key}");
    }
    evict(server, &[b"lock:order"]);
    for guard in [mutex, reader, permit] {
        guard.unlock().await.unwrap();
    }
    for key in ["order", "book", "pool"] {
        assert!(!is_busy(&rival, key).await, "{url}: {key}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn holds_survive_the_volatile_policies() {
    // The values that `eviction` once had mean nothing now, and still connect.
    let cases = [
        ("volatile-lru", ""),
        ("volatile-ttl", "?eviction=refuse"),
        ("volatile-random", "?layout=string&eviction=allow"),
    ];
    join_all(cases.map(async |(policy, parameters)| {
        let server = evicting(policy);
        expect_holds_to_survive(&server, &format!("{}{parameters}", server.url())).await;
    }))
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_does_not_say_is_taken_to_evict() {
    let server = evicting("volatile-ttl");
    let proxy = LimitingProxy::start(
        &[server.port()],
        Limits {
            hides_memory: true,
            ..Limits::default()
        },
    );
    expect_holds_to_survive(&server, &server.url_at(proxy.port())).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_is_recorded_when_a_running_server_is_set_to_evict() {
    let server = evicting("noeviction");
    let worker = Worker::start(&connect(&server.url()).await, "order").await;
    server.call::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-ttl"]);
    wait_until("the hold to be recorded", || {
        call(&server, &[b"HEXISTS", LEDGER, b"lock:order"])
    });
    evict(&server, &[b"lock:order"]);
    assert!(is_busy(&connect(&server.url()).await, "order").await);
    assert!(worker.works_within(SOON).await);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn nobody_joins_a_holder_whose_lock_and_ledger_are_evicted() {
    join_all(["allkeys-random", "allkeys-lru"].map(async |policy| {
        let server = evicting(policy);
        let link = Proxy::start(server.port());
        let worker = Worker::start(&connect(&server.url_at(link.port())).await, "order").await;
        let rival = connect(&server.url()).await;
        link.silence(Direction::Both);
        evict(&server, &[b"lock:order", LEDGER]);
        server.call::<()>(&["CONFIG", "SET", "maxmemory", "8mb"]);
        worker
            .expect_stopped_for(&lock(&rival, "order").await, policy)
            .await;
    }))
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_loss_of_the_ledger_or_of_a_group_is_noticed_while_the_marker_stays() {
    let server = evicting("allkeys-lru");
    let (holder, rival) = (connect(&server.url()).await, connect(&server.url()).await);
    let reader = holder
        .rwlock("book")
        .lease(LONG_LEASE)
        .read()
        .await
        .unwrap();
    // Which keys a policy takes is chance, so these deletions stand in for it.
    server.call::<()>(&["DEL", "lock:book"]);
    assert!(is_busy(&rival, "book").await);
    timeout(SOON, reader.lost()).await.unwrap();

    let worker = Worker::start(&holder, "order").await;
    call::<()>(&server, &[b"DEL", b"lock:order", LEDGER]);
    worker
        .expect_stopped_for(&lock(&rival, "order").await, "no ledger")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_a_dead_client_left_is_swept() {
    let server = evicting("volatile-lru");
    let link = Proxy::start(server.port());
    let dead = connect(&server.url_at(link.port())).await;
    let lease = Duration::from_secs(2);
    let _mutexes =
        join_all((0..300).map(|key| dead.mutex(key.to_string()).lease(lease).lock())).await;
    let _reader = dead.rwlock("book").lease(lease).read().await.unwrap();
    keep_value(&dead, "charge", "receipt", lease).await;
    link.refuse();
    let survivor = connect(&server.url()).await;
    let swept = async {
        while call::<usize>(&server, &[b"HLEN", LEDGER]) > 1 || !stored_names(&server).is_empty() {
            survivor.ping().await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(SOON, swept).await.unwrap();
}
