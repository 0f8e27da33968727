//! Keys that stay taken after their release.

use std::future::pending;
use std::time::{Duration, Instant};

use dlock::{Client, Error, HoldState};
use dlock_tests::servers::ensemble::Setup;
use tokio::sync::oneshot;

use crate::bodies::Body;
use crate::support::{Store, assert_busy, connect, soon, wait_for_state, wait_for_waiters};

on_both![
    a_cancelled_body_keeps_its_key_for_the_delay,
    a_delay_outlives_its_client_but_not_by_a_lease,
    a_cancelled_permit_keeps_only_its_own_share,
];

const DELAY: Duration = Duration::from_secs(3);
/// So long that a test which had to wait for it would fail.
const LEASE: Duration = Duration::from_secs(600);

async fn start<S: Store>() -> (S, Client, Client) {
    let store = S::start(Setup::SINGLE);
    let url = format!("{}?grace=0s", store.url());
    (store, connect(&url).await, connect(&url).await)
}

async fn cancel(body: Body) -> Instant {
    body.runs().await;
    let cancelled = Instant::now();
    body.call.abort();
    body.call.await.unwrap_err();
    cancelled
}

async fn a_cancelled_body_keeps_its_key_for_the_delay<S: Store>() {
    let (_store, a, b) = start::<S>().await;
    let old = Body::spawn(a.mutex("a").lease(LEASE));
    old.runs().await;
    let new = Body::spawn(b.mutex("a"));
    wait_for_waiters(&b, "a", 1).await;
    let cancelled = cancel(old).await;
    wait_for_state(&b, "a", HoldState::Delay).await;
    assert!(new.runs().await.first - cancelled >= DELAY);
}

async fn a_delay_outlives_its_client_but_not_by_a_lease<S: Store>() {
    let (_store, a, b) = start::<S>().await;
    let delay = DELAY * 2;
    let cancelled = cancel(Body::spawn(a.mutex("a").lease(LEASE).lock_delay(delay))).await;
    a.close().await;
    assert!(cancelled.elapsed() < delay, "closing waited for the delay");
    assert_busy(&b, "a").await;
    let new = Body::spawn(b.mutex("a"));
    assert!(new.runs().await.first - cancelled >= delay);
}

async fn a_cancelled_permit_keeps_only_its_own_share<S: Store>() {
    let (_store, a, b) = start::<S>().await;
    let (started, has_started) = oneshot::channel();
    let call = a.semaphore("a", 2).lock_delay(DELAY * 10).run(|_| async {
        started.send(()).unwrap();
        pending::<Result<(), Error>>().await
    });
    tokio::select! {
        result = call => panic!("{result:?}"),
        _ = soon(has_started) => {}
    }
    wait_for_state(&b, "a", HoldState::Delay).await;
    let _permit = b.semaphore("a", 2).try_acquire().await.unwrap().unwrap();
    assert!(b.semaphore("a", 2).try_acquire().await.unwrap().is_none());
    assert!(b.force_unlock("a").await.unwrap());
    assert_eq!(b.holders("a").await.unwrap(), []);
}
