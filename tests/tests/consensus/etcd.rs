//! What only etcd has: its format, leases, compaction and roles.

use std::time::Duration;

use dlock::{Client, Error, HoldState, LossReason, Once};
use dlock_tests::process::{PATIENCE, wait_until};
use dlock_tests::proxy::{Direction, Proxy};
use dlock_tests::servers::ensemble::{Ensemble, Setup};
use dlock_tests::servers::etcd::Etcd;
use etcd_client::{GetOptions, KeyValue, PutOptions};
use tokio::time::{sleep, timeout};

use crate::support::{
    Store, assert_busy, assert_record, assert_refused, connect, queue, soon, try_connect,
    wait_for_state, wait_for_waiters,
};

async fn start() -> (Etcd, Client, etcd_client::Client) {
    let etcd = Etcd::start(Setup::SINGLE);
    let client = connect(&etcd.url()).await;
    let raw = etcd_client::Client::connect([etcd.hosts()], None)
        .await
        .unwrap();
    (etcd, client, raw)
}

async fn under(raw: &mut etcd_client::Client, prefix: &str) -> Vec<KeyValue> {
    raw.get(prefix, Some(GetOptions::new().with_prefix()))
        .await
        .unwrap()
        .take_kvs()
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_stored_format() {
    let (_etcd, client, mut raw) = start().await;
    let minute = Duration::from_secs(60);
    let holds = [
        (
            client.mutex("order:42").lock().await,
            "lock:order:42/",
            "write",
            None,
            30,
        ),
        (
            client.rwlock("a/b%").read().await,
            "lock:a%2Fb%25/",
            "read",
            None,
            30,
        ),
        (
            client.semaphore("s", 5).acquire().await,
            "lock:s/",
            "permits=5",
            None,
            30,
        ),
        (
            client.election("e").campaign("x\ny").await,
            "lock:e/",
            "write",
            Some("x\ny"),
            30,
        ),
        (
            client.mutex("fixed").renew(false).lock().await,
            "lock:fixed/",
            "write",
            None,
            30,
        ),
        (
            client.mutex("kept").min_hold(minute).lock().await,
            "lock:kept/",
            "write",
            None,
            60,
        ),
    ];
    // The minimum hold comes with a renewal, just after the grant.
    soon(async {
        while client.holders("kept").await.unwrap()[0].lease_left <= Some(minute / 2) {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
    let mut leases = Vec::new();
    for (guard, queue, mode, value, ttl) in &holds {
        let [entry] = &under(&mut raw, queue).await[..] else {
            panic!("not one entry under {queue}");
        };
        let name = &entry.key()[queue.len()..];
        assert!(name.len() == 32 && name.iter().all(u8::is_ascii_hexdigit));
        assert_record(entry.value_str().unwrap(), mode, *value);
        assert_eq!(
            entry.create_revision() as u64,
            guard.as_ref().unwrap().fence()
        );
        let lease = raw.lease_time_to_live(entry.lease(), None).await.unwrap();
        assert!((ttl - 10..=*ttl).contains(&lease.granted_ttl()));
        leases.push(entry.lease());
    }
    leases.dedup();
    assert_eq!(leases.len(), 3, "the renewed holds share a lease");

    client.close().await;
    assert_eq!(
        under(&mut raw, "lock:").await.len(),
        2,
        "only the marker and the minimum hold are left"
    );
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn foreign_entries_block_and_permanent_ones_are_kept() {
    let (etcd, _, mut raw) = start().await;
    let client = connect(&format!("{}?grace=100ms", etcd.url())).await;
    let lease = raw.lease_grant(600, None).await.unwrap().id();
    let owner = "0".repeat(32);
    let strays: [(&[u8], &[u8]); 5] = [
        (b"", b""),
        (b"\xff\0/deeper", b"\xff"),
        (b"other", b"dlock1 read 1 1 host"),
        (owner.as_bytes(), b"dlock2 read 1 1 host"),
        (owner.as_bytes(), b"dlock1 permits=0 1 1 host"),
    ];
    raw.put(*b"lock:\xff/in-no-queue", "", None).await.unwrap();
    for (name, value) in strays {
        let options = PutOptions::new().with_lease(lease);
        raw.put([b"lock:a/", name].concat(), value, Some(options))
            .await
            .unwrap();
        assert_busy(&client, "a").await;
        assert!(client.rwlock("a").try_read().await.unwrap().is_none());
        assert_eq!(client.list("").collect().await.unwrap().len(), 1);
        let waiter = queue(&client, "a", 1).await;
        assert!(client.force_unlock("a").await.unwrap());
        soon(waiter).await.unwrap().unlock().await.unwrap();
    }

    raw.put("lock:b/settings", "precious", None).await.unwrap();
    assert_busy(&client, "b").await;
    assert_refused(client.force_unlock("b").await, "permanent");
    assert!(
        etcd.run_ctl(&["get", "lock:b/settings"])
            .contains("precious")
    );
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_waiter_outlives_a_compaction_of_what_it_missed() {
    let (etcd, client, mut raw) = start().await;
    let link = Proxy::start(etcd.members()[0].port);
    let holder = client.mutex("a").lock().await.unwrap();
    let waiter = queue(&connect(&Etcd::url_at(link.port())).await, "a", 1).await;
    link.refuse();
    holder.unlock().await.unwrap();
    let revision = raw
        .put("later", "", None)
        .await
        .unwrap()
        .header()
        .unwrap()
        .revision();
    raw.compact(revision, None).await.unwrap();
    link.heal();
    let _guard = soon(waiter).await.unwrap();
    assert_busy(&client, "a").await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_revoked_lease_ends_its_holds_and_its_waiters_queue_again() {
    let (etcd, client, mut raw) = start().await;
    let other = connect(&etcd.url()).await;
    let blocker = other.mutex("waited").lock().await.unwrap();
    let guard = client.mutex("held").lock().await.unwrap();
    let waiter = queue(&client, "waited", 1).await;

    let lease = under(&mut raw, "lock:held/").await[0].lease();
    raw.lease_revoke(lease).await.unwrap();
    assert_eq!(soon(guard.lost()).await, LossReason::Removed);
    let _again = client.mutex("held").lock().await.unwrap();
    wait_for_waiters(&other, "waited", 1).await;
    drop(blocker);
    let _guard = soon(waiter).await.unwrap();
    assert_busy(&other, "waited").await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_acquire_that_arrives_after_its_cleanup_adds_nothing() {
    let (etcd, _, mut raw) = start().await;
    let [slow, spare] = [(); 2].map(|()| Proxy::start(etcd.members()[0].port));
    spare.refuse();
    let client = connect(&format!(
        "{},127.0.0.1:{}?grace=0s",
        Etcd::url_at(slow.port()),
        spare.port()
    ))
    .await;
    spare.heal();

    // The client's cancellation is delayed as much, so etcd has the request to itself for a while.
    let (delay, delivered) = (Duration::from_secs(5), slow.bytes(Direction::Requests));
    slow.delay(Direction::Requests, delay);
    timeout(Duration::from_secs(1), client.mutex("a").lock())
        .await
        .unwrap_err();
    wait_until("the cleanup", || {
        etcd.contents()
            .iter()
            .any(|name| name.starts_with("lock:%lease-"))
    });
    wait_until("the late request", || {
        slow.bytes(Direction::Requests) > delivered
    });
    sleep(Duration::from_secs(1)).await;
    assert!(under(&mut raw, "lock:a/").await.is_empty());
    client
        .mutex("a")
        .wait(PATIENCE)
        .lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_role_needs_only_its_prefix() {
    let etcd = Etcd::start(Setup::SINGLE);
    for command in [
        "user add root:root",
        "user grant-role root root",
        "user add app:s3cret",
        "role add locks",
        "role grant-permission locks --prefix readwrite app:",
        "role grant-permission locks readwrite part:% part:b",
        "user grant-role app locks",
        "auth enable",
    ] {
        etcd.run_ctl(&command.split(' ').collect::<Vec<_>>());
    }
    let url = |login: &str, prefix: &str| format!("etcd://{login}{}?prefix={prefix}", etcd.hosts());
    assert_refused(
        try_connect(&url("app:s3cret!@", "app:")).await,
        "authentication failed",
    );
    assert_refused(try_connect(&url("", "app:")).await, "user name is empty");
    assert_refused(
        try_connect(&url("app:s3cret@", "other:")).await,
        "permission denied",
    );

    let client = connect(&url("app:s3cret@", "app:")).await;
    let holder = client.mutex("a").renew(false).lock().await.unwrap();
    let waiter = queue(&connect(&url("app:s3cret@", "app:")).await, "a", 1).await;
    assert_eq!(client.list("").collect().await.unwrap().len(), 1);
    client.check().await.unwrap();
    holder.unlock().await.unwrap();
    let _guard = soon(waiter).await.unwrap();

    // A key that is refused does not fail the others of its batch.
    let client = connect(&url("app:s3cret@", "part:")).await;
    let calls = ["a1", "z1", "a2", "z2", "a3"].map(|key| client.mutex(key).lock());
    let results = futures_util::future::join_all(calls).await;
    assert!(
        results
            .iter()
            .map(Result::is_ok)
            .eq([true, false, true, false, true]),
        "{results:?}"
    );
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_withdrawal_that_is_refused_is_repeated() {
    const REFUSALS: &str = "grpc_server_handled_total{grpc_code=\"PermissionDenied\",\
        grpc_method=\"Txn\",grpc_service=\"etcdserverpb.KV\",grpc_type=\"unary\"}";
    let etcd = Etcd::start(Setup::SINGLE);
    let ctl = |command: &str| etcd.run_ctl(&command.split(' ').collect::<Vec<_>>());
    for command in [
        "user add root:root",
        "user grant-role root root",
        "user add app:s3cret",
        "role add locks",
        "role grant-permission locks readwrite lock:% lock:b",
        "role grant-permission locks --prefix readwrite lock:z",
        "user grant-role app locks",
        "auth enable",
    ] {
        ctl(command);
    }
    let root = connect(&format!("etcd://root:root@{}", etcd.hosts())).await;
    let app = connect(&format!("etcd://app:s3cret@{}", etcd.hosts())).await;
    let _holder = root.mutex("z").lock().await.unwrap();
    let waiter = queue(&app, "z", 1).await;

    ctl("--user=root:root role revoke-permission locks --prefix lock:z");
    waiter.abort();
    waiter.await.unwrap_err();
    wait_until("a refusal", || etcd.figure(REFUSALS) > 0.0);
    // Other keys go on meanwhile, and this one keeps the shared lease alive.
    let _other = app.mutex("a").lock().await.unwrap();
    ctl("--user=root:root role grant-permission locks --prefix readwrite lock:z");
    wait_for_waiters(&root, "z", 0).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn many_holds_are_all_watched_again_after_a_reconnection() {
    let etcd = Etcd::start(Setup::SINGLE);
    let link = Proxy::start(etcd.members()[0].port);
    let client = connect(&Etcd::url_at(link.port())).await;
    let calls = (0..500).map(|key| client.mutex(key.to_string()).lock());
    let guards = futures_util::future::try_join_all(calls).await.unwrap();
    wait_until("the watches", || etcd.figure(Etcd::WATCHES) >= 500.0);
    link.refuse();
    wait_until("their end", || etcd.figure(Etcd::WATCHES) == 0.0);
    link.heal();
    wait_until("new watches", || etcd.figure(Etcd::WATCHES) >= 500.0);
    assert!(client.force_unlock("499").await.unwrap());
    assert_eq!(soon(guards[499].lost()).await, LossReason::Removed);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_kept_value_reaches_every_waiter_and_keeps_its_key_taken() {
    let (etcd, client, mut raw) = start().await;
    let once = |client: &Client| Once::new("job").client(client).keep(PATIENCE * 5);
    let result = "s3cret ".repeat(30_000);
    let (finish, finished) = tokio::sync::oneshot::channel();
    let runner =
        tokio::spawn(once(&client).run(|_| async { Ok::<String, Error>(finished.await.unwrap()) }));
    wait_for_state(&client, "job", HoldState::Live).await;
    // One that wants the key itself stands between the runner and those who want its value.
    let locker = queue(&connect(&etcd.url()).await, "job", 1).await;
    let mut waiters = Vec::new();
    for _ in 0..3 {
        let call = once(&connect(&etcd.url()).await)
            .run(|_| async { Ok::<String, Error>("again".into()) });
        waiters.push(tokio::spawn(call));
    }
    wait_for_waiters(&client, "job", 4).await;

    finish.send(result.clone()).unwrap();
    for call in [runner].into_iter().chain(waiters) {
        assert!(soon(call).await.unwrap().unwrap() == result);
    }
    assert!(once(&client).get::<String>().await.unwrap() == Some(result));
    let holders = client.holders("job").await.unwrap();
    assert_eq!(
        (holders[0].state, &holders[0].value),
        (HoldState::Done, &None)
    );
    let stored = under(&mut raw, "lock:job/").await;
    let kept = stored
        .iter()
        .min_by_key(|stored| stored.create_revision())
        .unwrap();
    assert!(kept.lease() != 0 && kept.value().starts_with(b"dlock2 done "));

    assert!(!locker.is_finished());
    assert!(once(&client).forget().await.unwrap());
    drop(soon(locker).await.unwrap());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_kept_value_expires_without_its_client() {
    let (etcd, client, _) = start().await;
    let once = Once::new("job")
        .client(&client)
        .keep(Duration::from_secs(5));
    once.run(|_| async { Ok::<_, Error>(1) }).await.unwrap();
    client.close().await;
    assert_eq!(etcd.contents().len(), 1);
    wait_until("the value to go", || etcd.contents().is_empty());
}
