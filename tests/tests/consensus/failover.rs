//! Ensembles of three that lose members.

use std::time::Duration;

use dlock::{Finding, LossReason};
use dlock_tests::load::Load;
use dlock_tests::process::PATIENCE;
use dlock_tests::servers::ensemble::Setup;
use tokio::time::sleep;

use crate::support::{Store, assert_busy, connect, queue, soon};

on_both![
    losing_the_leader_loses_no_hold,
    a_holder_cut_off_from_the_majority_learns_first,
    holds_and_fences_survive_a_restart,
];

/// Outlasts the slowest election. Now and then a new ZooKeeper 3.8.0 leader waits out `initLimit` in vain
/// and stands again (ZOOKEEPER-4685), and two such changes of leader take most of a minute.
const LEASE: Duration = PATIENCE;

async fn losing_the_leader_loses_no_hold<S: Store>() {
    let store = S::start(Setup::THREE);
    let client = connect(&store.url()).await;
    let findings = client.check().await.unwrap();
    assert!(
        findings.iter().all(|finding| !finding.is_weakness),
        "{findings:?}"
    );
    let long_hold = client.mutex("long").lease(LEASE).lock().await.unwrap();
    let waiter = queue(&connect(&store.url()).await, "long", 1).await;
    let load = Load::start(&store.url(), ["a", "b"], LEASE);

    let killed = store.leader();
    store.members()[killed].server.kill();
    load.expect_progress(PATIENCE);
    // A new client gets past the dead member too.
    assert_busy(&connect(&store.url()).await, "long").await;
    store.members()[killed].server.restart();
    store.wait_for(killed);
    load.expect_progress(PATIENCE);

    // Its sockets stay open.
    store.members()[store.leader()].server.freeze();
    load.expect_progress(PATIENCE);
    assert_eq!(load.finish().losses, 0);

    assert!(!waiter.is_finished(), "two holders at once");
    long_hold.check().unwrap();
    let fence = long_hold.fence();
    drop(long_hold);
    assert!(soon(waiter).await.unwrap().fence() > fence);
}

/// The holder's member stays up and answers it, first as a follower and then as the leader.
async fn a_holder_cut_off_from_the_majority_learns_first<S: Store>() {
    let store = S::start(Setup::THREE);
    for offset in [1, 0] {
        let lonely = (store.leader() + offset) % 3;
        let [holder, rival] =
            [lonely, (lonely + 1) % 3].map(|member| S::url_at(store.members()[member].port));
        let (holder, rival, key) = (
            connect(&holder).await,
            connect(&rival).await,
            offset.to_string(),
        );
        let first = holder
            .mutex(&key)
            .lease(Duration::from_secs(3))
            .lock()
            .await
            .unwrap();
        let mut waiter = queue(&rival, &key, 1).await;
        sleep(Duration::from_secs(1)).await;

        store.isolate(lonely);
        tokio::select! {
            biased;
            reason = soon(first.lost()) => assert_eq!(reason, LossReason::Expired),
            _ = &mut waiter => panic!("two holders at once"),
        }
        store.heal();
        assert!(soon(waiter).await.unwrap().fence() > first.fence());
        (0..3).for_each(|member| store.wait_for(member));
    }
}

async fn holds_and_fences_survive_a_restart<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let (a, b) = (connect(&store.url()).await, connect(&store.url()).await);
    let findings = a.check().await.unwrap();
    let says_so = |finding: &Finding| finding.is_weakness && finding.text.contains("three");
    assert!(findings.iter().any(says_so), "{findings:?}");

    let first = a.mutex("a").lease(PATIENCE).lock().await.unwrap();
    let waiter = queue(&b, "a", 1).await;
    store.members()[0].server.stop();
    store.members()[0].server.restart();
    store.wait_for(0);
    assert_busy(&connect(&store.url()).await, "a").await;
    first.check().unwrap();
    let fence = first.fence();
    drop(first);
    assert!(soon(waiter).await.unwrap().fence() > fence);
}
