//! A key that stays taken for a while after its grant.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::MIN_HOLD;
use super::exclusion::forbidden;
use crate::conformance::scene::{MOMENT, Scene, assert_lasted, granted, soon};

cases![min_hold:
    it_outlasts_the_release_and_the_lease [MIN_HOLD],
    a_longer_hold_is_renewed_and_released_as_usual [MIN_HOLD],
    a_duplicate_is_refused_without_waiting [MIN_HOLD],
    it_outlasts_its_client [MIN_HOLD],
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
    drop(granted(s.a.mutex(&s.key).min_hold(LONG).lock()).await);
    for client in [&s.a, &s.b] {
        let result = soon(client.mutex(&s.key).min_hold(LONG).run(forbidden)).await;
        assert!(
            result.as_ref().is_err_and(|error| error.is_busy()),
            "{result:?}"
        );
    }
    assert_eq!(s.b.holders(&s.key).await.unwrap().len(), 1);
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
