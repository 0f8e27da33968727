//! The stored format, which processes of different versions must agree on.

use std::collections::HashMap;
use std::time::Duration;

use dlock::{Client, Guard};
use dlock_tests::servers::redis::{RedisConfig, RedisServer};

use crate::support::{
    COUNTER, LEDGER, LONG_LEASE, MARKER, call, connect, keep_value, lock, queue_for, stored_names,
};

/// Checks `dlock:<owner><state>`, and returns the rest.
#[track_caller]
fn after_id(text: &str, state: char) -> &str {
    let (owner, rest) = text.strip_prefix("dlock:").expect(text).split_at(32);
    assert!(u128::from_str_radix(owner, 16).is_ok(), "{text}");
    rest.strip_prefix(state).expect(text)
}

/// `<fence>:<granted at>:<pid>:<host>`, with the time taken from `stored`.
async fn details(client: &Client, key: &str, guard: &Guard, stored: &str) -> String {
    let process = client
        .holders(key)
        .await
        .unwrap()
        .remove(0)
        .process
        .unwrap();
    let millis: u64 = stored.split(':').nth(1).unwrap().parse().unwrap();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    assert!(now - millis < 60_000, "{stored}");
    let (fence, pid) = (guard.fence(), std::process::id());
    format!("{fence}:{millis}:{pid}:{}", process.host)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_exclusive_hold_is_a_string_that_waiters_mark() {
    let server = RedisServer::start();
    let (holder, other) = (connect(&server.url()).await, connect(&server.url()).await);
    let value = || server.call::<String>(&["GET", "lock:order"]);
    let guard = lock(&holder, "order").await;
    let held = value();
    let stored = after_id(&held, '=');
    assert_eq!(stored, details(&holder, "order", &guard, stored).await);
    assert!((1..=30_000).contains(&server.call::<i64>(&["PTTL", "lock:order"])));
    assert!(call::<u64>(&server, &[b"GET", COUNTER]) >= guard.fence());
    assert_eq!(stored_names(&server), ["lock:order"]);

    let waiter = queue_for(&other, "order").await;
    assert_eq!(after_id(&value(), '+'), stored);
    let queue: String = call(&server, &[b"GET", b"lock:\xffqueue:lock:order"]);
    let place: Vec<_> = queue.strip_suffix('\n').unwrap().split(' ').collect();
    let [owner, "x", "0", expiry, "l" | "p"] = place[..] else {
        panic!("{queue:?}");
    };
    assert!(expiry.parse::<u64>().is_ok());

    guard.unlock().await.unwrap();
    let heir = waiter.await.unwrap().unwrap();
    assert!(value().starts_with(&format!("dlock:{owner}=")));
    heir.unlock().await.unwrap();
    assert_eq!(stored_names(&server), [""; 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_leader_adds_its_value_and_a_minimum_hold_changes_the_state() {
    let server = RedisServer::start();
    let client = connect(&server.url()).await;
    let _leader = client.election("leader").campaign("a\nb").await.unwrap();
    let value: String = server.call(&["GET", "lock:leader"]);
    assert_eq!(after_id(&value, '=').split_once('\n').unwrap().1, "a\nb");

    let mutex = client.mutex("job").min_hold(Duration::from_secs(3600));
    mutex.lock().await.unwrap().unlock().await.unwrap();
    after_id(&server.call::<String>(&["GET", "lock:job"]), '-');
    assert!(server.call::<i64>(&["TTL", "lock:job"]) > 3500);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_note_a_forced_hold_and_a_kept_value_are_strings_too() {
    let server = RedisServer::start();
    let client = connect(&server.url()).await;
    let value = |name| server.call::<String>(&["GET", name]);
    let guard = client.mutex("order").note("50%\n").lock().await.unwrap();
    assert!(value("lock:order").ends_with("\t50%25%0A"));

    keep_value(&client, "charge", "receipt", LONG_LEASE).await;
    let kept = value("lock:charge");
    assert!(
        after_id(&kept, '*')
            .split_once('\n')
            .unwrap()
            .1
            .contains("receipt")
    );
    assert!(!format!("{:?}", client.inspect("charge").await.unwrap()).contains("receipt"));

    let patient = connect(&format!("{}?grace=1m", server.url())).await;
    tokio::spawn(async move { patient.force_unlock("order").await });
    guard.lost().await;
    after_id(&value("lock:order"), '!');
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn readers_and_permits_are_a_hash() {
    let server = RedisServer::start();
    let client = connect(&server.url()).await;
    let reader = client.rwlock("book").read().await.unwrap();
    let permit = client.semaphore("pool", 5).acquire().await.unwrap();
    for (key, mode, guard) in [("book", "s", reader), ("pool", "5", permit)] {
        let name = format!("lock:{key}");
        let mut fields: HashMap<String, String> = server.call(&["HGETALL", &name]);
        let summary = fields.remove("dlock:group").unwrap();
        let [(id, member)] = Vec::from_iter(fields).try_into().unwrap();
        let (expiry, stored) = member.split_once(':').unwrap();
        assert_eq!(after_id(&id, '='), "");
        assert_eq!(summary, format!("{mode}:{expiry}:{expiry}"));
        assert_eq!(stored, details(&client, key, &guard, stored).await);
        assert!(server.call::<i64>(&["PTTL", &name]) > 0);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_redisson_layout_is_a_hash_beside_redissons_counter() {
    let server = RedisServer::start();
    let client = connect(&format!("{}?layout=redisson", server.url())).await;
    let guard = lock(&client, "order").await;
    assert_eq!(
        stored_names(&server),
        ["order", "redisson_lock_token:{order}"]
    );
    let value: String = server.call(&["HGET", "order", "dlock"]);
    let stored = after_id(&value, '=');
    assert_eq!(stored, details(&client, "order", &guard, stored).await);
    let counter: u64 = server.call(&["GET", "redisson_lock_token:{order}"]);
    assert_eq!(counter, guard.fence() + 63);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_marker_names_the_server_and_the_ledger_copies_each_hold() {
    let server = RedisServer::start_with(
        &RedisConfig::default()
            .set("maxmemory 1gb")
            .set("maxmemory-policy volatile-lru"),
    );
    let client = connect(&server.url()).await;
    let marker: String = call(&server, &[b"GET", MARKER]);
    let (since, rest) = marker.split_once(' ').unwrap();
    assert!(since.parse::<u64>().is_ok(), "{marker}");
    assert_eq!(rest, format!("0 e 0 {} ", server.info("run_id").unwrap()));

    let guard = lock(&client, "order").await;
    let field = |name: &[u8]| call::<String>(&server, &[b"HGET", LEDGER, name]);
    assert!(field(b"lock:order").parse::<u64>().is_ok());
    assert_eq!(
        field(b"\xfflock:order"),
        server.call::<String>(&["GET", "lock:order"])
    );
    guard.unlock().await.unwrap();
    assert_eq!(
        call::<Vec<String>>(&server, &[b"HGETALL", LEDGER]),
        ["", "1"]
    );
}
