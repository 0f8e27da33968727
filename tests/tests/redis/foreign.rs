//! Values that dlock did not write.

use dlock_tests::servers::redis::RedisServer;
use tokio::time::timeout;

use crate::support::{
    COUNTER, SOON, call, connect, expect_working_locks, is_busy, lock, queue_for,
};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn dlock_and_set_nx_clients_exclude_each_other() {
    let server = RedisServer::start();
    let client = connect(&server.url()).await;
    let set_nx = || server.call::<bool>(&["SET", "lock:order", "token", "NX", "PX", "600000"]);
    let guard = lock(&client, "order").await;
    assert!(!set_nx());
    guard.unlock().await.unwrap();
    let reader = client.rwlock("order").read().await.unwrap();
    assert!(!set_nx());
    reader.unlock().await.unwrap();

    assert!(set_nx());
    let waiter = queue_for(&client, "order").await;
    assert_eq!(server.call::<String>(&["GET", "lock:order"]), "token");
    server.call::<()>(&["DEL", "lock:order"]);
    waiter.await.unwrap().unwrap().unlock().await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn any_other_value_is_someone_elses_hold_and_is_left_alone() {
    let server = RedisServer::start();
    let owner = "0123456789abcdef0123456789abcdef";
    let mut strings = vec![Vec::new(), b"dlock:".to_vec(), b"dlock:reserved!".to_vec()];
    strings.push(format!("dlock:{owner}0=1:1:1:host").into());
    let mut random = fastrand::Rng::with_seed(1);
    let plausible = format!("dlock:{owner}+1:2:3:host\nvalue");
    for cut in 0..plausible.len() {
        let noise = (0..random.usize(..4)).map(|_| random.u8(..));
        strings.push(plausible.bytes().take(cut).chain(noise).collect());
    }
    let others: [&[&[u8]]; 7] = [
        &[b"HSET", b"lock:k", b"dlock:group", b"s:1:1"],
        &[b"RPUSH", b"lock:k", b"a"],
        &[b"SADD", b"lock:k", b"a"],
        &[b"HSET", b"lock:k", b"uuid:1", b"1"],
        &[b"HSET", b"lock:k", b"dlock", b"\xff"],
        &[b"HSET", b"lock:k", b"dlock:group", b"x:1:1"],
        &[b"HSET", b"lock:k", b"dlock:group", b"s:soon:1", b"a", b"1:"],
    ];
    let strings = strings
        .iter()
        .map(|value| vec![&b"SET"[..], b"lock:k", value]);
    let writes: Vec<_> = strings.chain(others.map(<[_]>::to_vec)).collect();

    let client = connect(&server.url()).await;
    let redisson = connect(&format!("{}?layout=redisson&prefix=lock:", server.url())).await;
    for write in writes {
        call::<()>(&server, &write);
        let dump = || server.call::<Vec<u8>>(&["DUMP", "lock:k"]);
        let before = dump();
        assert!(
            is_busy(&client, "k").await && is_busy(&redisson, "k").await,
            "{write:?}"
        );
        assert!(client.rwlock("k").try_read().await.unwrap().is_none());
        assert!(
            client
                .semaphore("k", 9)
                .try_acquire()
                .await
                .unwrap()
                .is_none()
        );
        assert_eq!(client.holders("k").await.unwrap().len(), 1, "{write:?}");
        assert_eq!(dump(), before);
        assert!(client.force_unlock("k").await.unwrap());
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_that_was_replaced_is_lost_and_its_neighbours_are_not() {
    let server = RedisServer::start();
    let client = connect(&server.url()).await;
    let guards = [lock(&client, "a").await, lock(&client, "b").await];
    server.call::<()>(&["RPUSH", "list", "item"]);
    server.call::<()>(&["RENAME", "list", "lock:a"]);
    // Reconnecting renews both in one batch.
    server.call::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    let [replaced, neighbour] = guards;
    timeout(SOON, replaced.lost()).await.unwrap();
    assert!(replaced.unlock().await.unwrap_err().is_lost());
    neighbour.unlock().await.unwrap();
    assert_eq!(server.call::<usize>(&["LLEN", "lock:a"]), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_damaged_counter_or_queue_is_replaced() {
    let server = RedisServer::start();
    let client = connect(&server.url()).await;
    let queue = b"lock:\xffqueue:lock:probe";
    let mut last = 0;
    for (verb, junk) in ["nan", "inf", "-5", "1e300", "text"]
        .map(|junk| ("SET", junk))
        .into_iter()
        .chain([("RPUSH", "a")])
    {
        for name in [COUNTER, queue] {
            call::<()>(&server, &[b"DEL", name]);
            call::<()>(&server, &[verb.as_bytes(), name, junk.as_bytes()]);
        }
        let fence = lock(&client, "order").await.fence();
        assert!(
            last < fence && fence < 1 << 53,
            "{junk}: {fence} after {last}"
        );
        last = fence;
        expect_working_locks(&server.url()).await;
    }
}
