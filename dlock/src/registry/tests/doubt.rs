//! Holds on a store that forgets.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::{Fault, fleet, millis, pass};
use crate::{Error, LossReason, Mutex, OnDoubt};

/// Runs a body that counts each 10 ms for ever.
async fn start_counting(mutex: Mutex) -> (Arc<AtomicU64>, JoinHandle<Result<(), Error>>) {
    let steps = Arc::new(AtomicU64::new(0));
    let counted = steps.clone();
    let body = tokio::spawn(mutex.run(async move |_| {
        loop {
            counted.fetch_add(1, Relaxed);
            pass(10).await;
        }
    }));
    pass(1).await;
    (steps, body)
}

async fn is_counting(steps: &AtomicU64) -> bool {
    let before = steps.load(Relaxed);
    pass(100).await;
    steps.load(Relaxed) > before
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_cut_off_has_stopped_before_a_wiped_store_grants_again() {
    let [holder, rival] = fleet();
    let (steps, body) = start_counting(holder.client.mutex("key")).await;
    holder.wire.set(Fault::Silent);
    holder.server.wipe();
    let _next = rival.client.mutex("key").try_lock().await.unwrap().unwrap();
    let last_step = steps.load(Relaxed);
    pass(5000).await;
    holder.wire.set(Fault::None);
    let outcome = body.await.unwrap();
    assert!(
        matches!(
            outcome,
            Err(Error::Lost {
                reason: LossReason::Removed,
                ..
            })
        ),
        "{outcome:?}"
    );
    assert_eq!(steps.load(Relaxed), last_step);
}

#[tokio::test(start_paused = true)]
async fn a_body_is_paused_through_an_outage_and_then_goes_on() {
    let [peer] = fleet();
    let (paused, _) = start_counting(peer.client.mutex("a")).await;
    let (fenced, _) = start_counting(peer.client.mutex("b").on_doubt(OnDoubt::Continue)).await;
    let bare = peer.client.mutex("c").lock().await.unwrap();
    peer.wire.set(Fault::Refused);
    pass(1000).await;
    assert!(is_counting(&paused).await);
    pass(1000).await;
    assert!(!is_counting(&paused).await && is_counting(&fenced).await);
    assert!(bare.is_held() && bare.confirmed_for().is_zero());

    pass(15_000).await;
    peer.wire.set(Fault::None);
    let mended = Instant::now();
    bare.confirmed().await.unwrap();
    assert!(mended.elapsed() < millis(300));
    assert!(is_counting(&paused).await);
}

#[tokio::test(start_paused = true)]
async fn one_request_confirms_every_hold_and_an_idle_client_sends_none() {
    let [peer] = fleet();
    let guards = join_all((0..1000).map(|key| peer.client.mutex(key.to_string()).lock())).await;
    pass(5010).await;
    assert_eq!(peer.wire.confirmations(), 10);
    drop(guards);
    pass(60_000).await;
    for key in 0..1000 {
        let _brief = peer.client.mutex(key.to_string()).lock().await.unwrap();
        pass(100).await;
    }
    assert_eq!(peer.wire.confirmations(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_short_wait_in_a_grace_period_is_unavailable_and_not_busy() {
    let [peer] = fleet();
    peer.server.wipe();
    let error = peer
        .client
        .mutex("key")
        .wait(millis(500))
        .lock()
        .await
        .unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }), "{error:?}");
    assert!(error.to_string().contains("grace period"), "{error}");
}
