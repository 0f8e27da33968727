//! What a guard and a follower say.

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use super::{assert_granted_after, fleet, millis, pair, pass};
use crate::registry::tests::Fault;
use crate::{Error, LossReason};

#[tokio::test(start_paused = true)]
async fn a_guard_is_confirmed_then_in_doubt_and_then_lost() {
    let [peer] = fleet();
    let guard = peer
        .client
        .mutex("key")
        .lease(millis(6000))
        .lock()
        .await
        .unwrap();
    assert_eq!(guard.confirmed_for(), millis(1950));
    let shown = format!("{guard:?}");
    assert!(
        shown.contains("\"key\"") && shown.contains("is_held: true"),
        "{shown}"
    );

    peer.wire.set(Fault::Refused);
    pass(2000).await;
    assert!(guard.check().is_ok() && guard.confirmed().now_or_never().is_none());
    assert!(guard.confirmed().await.unwrap_err().is_lost());
    assert!(guard.check().unwrap_err().is_lost());
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_re_entry_wakes_those_who_wait_for_its_loss() {
    let (client, _) = pair();
    let outer = client.mutex("key").lock().await.unwrap();
    let inner = outer
        .scope(client.mutex("key").lock())
        .await
        .unwrap()
        .unwrap();
    let watchers = [(); 2].map(|()| tokio::spawn(inner.lost()));
    pass(1).await;
    drop(inner);
    for watcher in watchers {
        let reason = timeout(millis(1), watcher).await.unwrap().unwrap();
        assert_eq!(reason, LossReason::Released);
    }
    assert!(outer.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_loss_after_a_body_has_ended_delays_nothing() {
    let (client, rival) = pair();
    let mutex = |key| client.mutex(key).max_hold(millis(500));
    let guard = mutex("async").lock().await.unwrap();
    guard.scope(async {}).await.unwrap();
    assert_granted_after(&rival, "async", 500).await;

    let guard = mutex("blocking").lock().await.unwrap();
    guard.spawn_blocking(|| {}).await.unwrap();
    assert_granted_after(&rival, "blocking", 500).await;
}

#[tokio::test(start_paused = true)]
async fn the_guard_that_outlives_its_body_can_unlock() {
    let (client, rival) = pair();
    let guard = client
        .mutex("key")
        .run(async |guard| Ok::<_, Error>(guard))
        .await;
    guard.unwrap().unlock().await.unwrap();
    assert_granted_after(&rival, "key", 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_reports_a_leader_at_once_and_not_again_as_it_ages() {
    let (client, rival) = pair();
    let _leader = rival.election("key").campaign("me").await.unwrap();
    let (mut follower, asked) = (client.election("key").follow(), Instant::now());
    assert!(follower.next().await.unwrap().is_some() && asked.elapsed() < millis(10));
    assert!(format!("{follower:?}").contains("\"me\""));
    assert!(timeout(millis(3000), follower.next()).await.is_err());
}
