//! What an operator sees, and what dlock leaves alone.

use std::time::{Duration, Instant};

use dlock::{Client, Error, ForceUnlock, Once};
use dlock_tests::process::PATIENCE;
use dlock_tests::servers::ensemble::Setup;
use dlock_tests::servers::kubernetes::Kubernetes;
use tokio::time::{sleep, timeout};

use crate::{CLUSTER, connect, field, is_free};

const HOUR: Duration = Duration::from_secs(3600);
const ORDER_42: &str = "order-42-da68380de022bac727782efee3c495d4ae08ba32.dlock";

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn kubectl_shows_the_holder() {
    let client = connect().await;
    let guard = client.mutex("shown.example").lock().await.unwrap();
    let holders = client.holders("shown.example").await.unwrap();
    let process = holders[0].process.as_ref().unwrap();
    let identity = format!("dlock:{}:{}", process.host, std::process::id());
    let table = CLUSTER.kubectl(&["get", "lease", "shown.example"]);
    assert!(table.contains(&identity), "{table}");
    assert_eq!(field("shown.example", ".spec.leaseDurationSeconds"), "32");
    guard.unlock().await.unwrap();
    assert_eq!(field("shown.example", ".spec.holderIdentity"), "");

    let readers = [connect().await, client].map(|client| client.rwlock("shown.example").read());
    let _guards = futures_util::future::try_join_all(readers).await.unwrap();
    assert_eq!(
        field("shown.example", ".spec.holderIdentity"),
        identity + "+1"
    );
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn no_two_keys_have_one_name() {
    let (longest, too_long) = ("n".repeat(253), "n".repeat(254));
    let cut_at_a_dash = "n".repeat(39) + ":n";
    let keys = [
        "order:42",
        "order-42",
        ORDER_42,
        "fences.dlock",
        "-n",
        "n-",
        "n..n",
        "n.-n",
        &longest,
        &too_long,
        &cut_at_a_dash,
    ];
    let client = connect().await;
    let _guard = client.mutex_all(keys).try_lock().await.unwrap().unwrap();
    assert_eq!(
        field(ORDER_42, ".metadata.annotations.dlock/key"),
        "order:42"
    );
    assert_eq!(field(&longest, ".metadata.annotations.dlock/key"), longest);
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_prefix_is_part_of_the_key() {
    let prefixed = Client::connect(CLUSTER.url() + "&prefix=shop-")
        .await
        .unwrap();
    let _guard = prefixed.mutex("cart").lock().await.unwrap();
    let plain = connect().await;
    assert!(is_free(&plain, "cart").await && !is_free(&plain, "shop-cart").await);
    let listed = prefixed.list("").collect().await.unwrap();
    assert_eq!(
        Vec::from_iter(listed.iter().map(|lock| &lock.key)),
        ["cart"]
    );
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn only_leases_that_dlock_made_are_swept_and_their_fences_go_on() {
    CLUSTER.create(
        "apiVersion: coordination.k8s.io/v1\nkind: Lease\n\
         metadata: {name: swept-theirs, labels: {team: a}, annotations: {why: b}}",
    );
    let url = CLUSTER.url() + "&prefix=swept-";
    let client = Client::connect(&url).await.unwrap();
    client
        .mutex("theirs")
        .lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    let fence = client.mutex("ours").lock().await.unwrap().fence();

    let start = Instant::now();
    while CLUSTER.leases().contains(&"swept-ours".into()) {
        assert!(start.elapsed() < PATIENCE);
        sleep(Duration::from_secs(2)).await;
        let sweeper = Client::connect(&url).await.unwrap();
        assert!(is_free(&sweeper, "sweeper").await);
        sweeper.close().await;
    }
    assert_eq!(field("swept-theirs", ".metadata.labels.team"), "a");
    assert_eq!(field("swept-theirs", ".metadata.annotations.why"), "b");
    // This client still remembers the Lease that is gone.
    assert!(client.mutex("ours").lock().await.unwrap().fence() > fence);
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_renewal_does_not_bring_back_a_lease_that_was_deleted() {
    let mutex = connect()
        .await
        .mutex("deleted")
        .lease(Duration::from_secs(6));
    let guard = mutex.lock().await.unwrap();
    CLUSTER.kubectl(&["delete", "lease", "deleted"]);
    timeout(PATIENCE, guard.lost()).await.unwrap();
    assert!(!CLUSTER.leases().contains(&"deleted".into()));
}

/// With this lease, only the watch can tell the holder.
#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_client_that_waits_watches() {
    let (client, other) = (connect().await, connect().await);
    let guard = client.mutex("watched:1").lease(HOUR).lock().await.unwrap();
    let _busy = other.mutex("watched:2").lock().await.unwrap();
    let waiter = client.mutex("watched:2").wait(Duration::from_secs(2));
    assert!(waiter.lock().await.is_err());
    let how = ForceUnlock::default().immediate();
    other.force_unlock_with("watched:1", how).await.unwrap();
    timeout(PATIENCE / 4, guard.lost()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_result_that_a_lease_cannot_hold_is_not_made_twice() {
    let once = Once::new("large").client(&connect().await).keep(HOUR);
    let mut runs = 0;
    for _ in 0..2 {
        let result = once.run(|_| {
            runs += 1;
            async { Ok::<_, Error>("x".repeat(64 * 1024)) }
        });
        assert!(matches!(result.await, Err(Error::ResultNotKept { .. })));
    }
    assert_eq!(runs, 1);
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_hold_and_its_waiter_outlast_a_restart_of_the_api_server() {
    let cluster = Kubernetes::start(Setup::SINGLE);
    let client = async || Client::connect(cluster.url()).await.unwrap();
    let guard = client()
        .await
        .mutex("key")
        .lease(HOUR)
        .lock()
        .await
        .unwrap();
    let waiter = client().await.mutex("key").wait(PATIENCE);
    let mut waiter = Box::pin(waiter.lock());
    assert!(timeout(Duration::from_secs(1), &mut waiter).await.is_err());

    cluster.server.restart();
    cluster.wait_until_ready();
    assert!(timeout(Duration::from_secs(1), &mut waiter).await.is_err());
    let fence = guard.fence();
    guard.unlock().await.unwrap();
    assert!(waiter.await.unwrap().fence() > fence);
}
