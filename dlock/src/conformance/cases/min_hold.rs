//! A key that stays taken for a while after its grant.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::exclusion::forbidden;
use super::{LINK, MIN_HOLD};
use crate::HoldState;
use crate::conformance::Fault;
use crate::conformance::scene::{
    MOMENT, Scene, assert_lasted, eventually, granted, soon, spawn, waiter,
};

cases![min_hold:
    it_outlasts_the_release_and_the_lease [MIN_HOLD],
    a_longer_hold_is_renewed_and_released_as_usual [MIN_HOLD],
    a_duplicate_is_refused_without_waiting [MIN_HOLD],
    it_outlasts_its_client [MIN_HOLD],
    a_waiter_gets_the_key_when_a_short_one_ends [MIN_HOLD],
    each_key_of_a_multi_lock_has_it [MIN_HOLD],
    a_try_whose_reply_is_lost_costs_one_lease [MIN_HOLD, LINK],
];

const LONG: Duration = Duration::from_secs(50);

async fn it_outlasts_the_release_and_the_lease(s: Scene) {
    let start = Instant::now();
    let first = granted(
        s.a.mutex(&s.key)
            .lease(s.lease)
            .min_hold(s.lease * 2)
            .lock(),
    )
    .await;
    let fence = first.fence();
    // Past one renewal, which must not cut the minimum short.
    sleep(s.lease / 2).await;
    first.unlock().await.unwrap();
    let second = granted(s.b.mutex(&s.key).lock()).await;
    assert_lasted(start, s.lease * 2);
    assert!(second.fence() > fence);
}

async fn a_longer_hold_is_renewed_and_released_as_usual(s: Scene) {
    let guard = granted(s.a.mutex(&s.key).lease(s.lease).min_hold(MOMENT).lock()).await;
    sleep(s.lease * 3 / 2).await;
    s.assert_taken(&s.key).await;
    guard.unlock().await.unwrap();
    s.assert_free(&s.key).await;
}

async fn a_duplicate_is_refused_without_waiting(s: Scene) {
    let first = granted(s.a.mutex(&s.key).min_hold(LONG).lock()).await;
    first.unlock().await.unwrap();
    for client in [&s.a, &s.b] {
        let result = soon(client.mutex(&s.key).min_hold(LONG).run(forbidden)).await;
        assert!(
            result.as_ref().is_err_and(|error| error.is_busy()),
            "{result:?}"
        );
    }
    s.assert_kept(&s.key, HoldState::MinHold, LONG).await;
    assert!(s.b.force_unlock(&s.key).await.unwrap());
    drop(granted(s.b.mutex(&s.key).lock()).await);
}

async fn it_outlasts_its_client(s: Scene) {
    let client = s.suite.store.client();
    let _guard = granted(client.mutex(&s.key).min_hold(LONG).lock()).await;
    soon(client.close()).await;
    s.assert_taken(&s.key).await;
    assert!(s.b.force_unlock(&s.key).await.unwrap());
}

async fn a_waiter_gets_the_key_when_a_short_one_ends(s: Scene) {
    let millis = Duration::from_millis;
    // Load may spoil one round, but a waiter that is not told of the end misses every one.
    eventually("the waiter is granted in time", || async {
        let (key, start) = (s.named(fastrand::u32(..)), Instant::now());
        let first = granted(s.a.mutex(&key).min_hold(millis(200)).lock()).await;
        let second = spawn(s.b.mutex(&key).wait(millis(900)).lock());
        sleep(millis(100)).await;
        drop(first);
        second
            .join()
            .await
            .map(|_| assert_lasted(start, millis(200)))
    })
    .await;
}

async fn each_key_of_a_multi_lock_has_it(s: Scene) {
    let (client, keys) = (s.suite.store.client(), ["x", "y"].map(|name| s.named(name)));
    let blocker = granted(s.b.mutex(&keys[1]).lock()).await;
    let both = client.mutex_all(&keys).lease(s.lease).min_hold(LONG);
    let both = waiter(both.wait_forever().lock());
    s.let_queue(&keys[1], 1).await;
    drop(blocker);
    let _both = both.join().await;
    soon(client.close()).await;
    sleep(s.lease + MOMENT).await;
    for key in &keys {
        s.assert_taken(key).await;
        s.snatch(key).await;
    }
}

async fn a_try_whose_reply_is_lost_costs_one_lease(s: Scene) {
    let (client, link) = s.link().await;
    let day = Duration::from_secs(24 * 60 * 60);
    let mutex = client.mutex(&s.key).lease(s.lease).min_hold(day);
    link.inflict(Fault::SilenceReplies);
    let call = spawn(mutex.try_run(forbidden));
    sleep(MOMENT).await;
    link.inflict(Fault::Refuse);
    soon(client.close()).await;
    soon(call.join()).await.unwrap_err();
    drop(granted(s.b.mutex(&s.key).lock()).await);
}
