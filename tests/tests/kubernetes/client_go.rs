//! One Lease, shared with a real `leaderelection` of client-go.

use std::time::{Duration, Instant};

use dlock::Client;
use dlock_tests::interop::{Peer, go};
use dlock_tests::process::PATIENCE;
use dlock_tests::proxy::Proxy;
use dlock_tests::servers::kubernetes::{NAMESPACE, USER};
use tokio::time::timeout;

use crate::{CLUSTER, connect, field, is_free};

/// That of the Go program.
const GO_LEASE: Duration = Duration::from_secs(5);
const LEASE: Duration = Duration::from_secs(3);

fn campaign(name: &str) -> Peer {
    let peer = Peer::start(go("client-go").arg(CLUSTER.kubeconfig(USER)).arg(NAMESPACE));
    peer.send(&format!("campaign {name}"));
    peer
}

#[tokio::test]
#[ignore = "needs kube-apiserver and Go"]
async fn each_waits_until_the_other_resigns() {
    let go = campaign("turns");
    assert_eq!(go.answer(), "leading");
    let client = connect().await;
    let election = client.election("turns").lease(LEASE);
    let leader = election.leader().await.unwrap().unwrap();
    assert_eq!(
        (leader.value.as_deref(), leader.fence),
        (Some("client-go"), None)
    );
    assert!(client.rwlock("turns").try_read().await.unwrap().is_none());

    let mut term = Box::pin(election.campaign("rust"));
    assert!(timeout(GO_LEASE + LEASE, &mut term).await.is_err());
    assert_eq!(
        field("turns", ".metadata.annotations"),
        "",
        "a waiter wrote"
    );
    assert_eq!(go.ask("resign"), "stopped");
    let term = timeout(PATIENCE, term).await.unwrap().unwrap();

    go.send("campaign turns");
    assert_eq!(go.answer_within(GO_LEASE + LEASE), None);
    let fence = term.fence();
    term.unlock().await.unwrap();
    assert_eq!(go.answer(), "leading");
    assert!(!is_free(&client, "turns").await);

    assert_eq!(go.ask("resign"), "stopped");
    assert!(election.campaign("rust").await.unwrap().fence() > fence);
}

#[tokio::test]
#[ignore = "needs kube-apiserver and Go"]
async fn each_takes_over_once_the_other_has_died_and_its_lease_has_ended() {
    let link = Proxy::start(CLUSTER.port);
    let cut_off = Client::connect(CLUSTER.url_at(USER, link.port()))
        .await
        .unwrap();
    let first = cut_off.mutex("deaths").lease(LEASE).lock().await.unwrap();
    let go = campaign("deaths");
    link.refuse();
    assert_eq!(go.answer(), "leading");
    assert!(!first.is_held());

    let next = connect().await.mutex("deaths").wait(PATIENCE);
    drop(go);
    let death = Instant::now();
    assert!(next.lock().await.unwrap().fence() > first.fence());
    assert!(death.elapsed() >= GO_LEASE);
}

#[tokio::test]
#[ignore = "needs kube-apiserver and Go"]
async fn a_go_leader_that_is_forced_out_stops_before_the_key_is_free() {
    let go = campaign("forced");
    assert_eq!(go.answer(), "leading");
    let client = connect().await;
    assert!(client.force_unlock("forced").await.unwrap());
    assert_eq!(
        go.answer_within(Duration::from_secs(1)).as_deref(),
        Some("stopped")
    );
    assert!(is_free(&client, "forced").await);
}
