//! Renewal, and a holder that learns of its loss before anyone else gets the key.

use std::future::pending;
use std::thread;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::conformance::scene::{MOMENT, Scene, assert_lasted, assert_lost, granted, soon, waiter};
use crate::{Error, LossReason, MIN_LEASE, OnLost};

cases![leases:
    a_long_wait_does_not_shorten_the_lease,
    a_blocked_executor_loses_no_lock,
    a_fixed_lease_ends_and_its_holder_learns_first,
    a_scope_never_succeeds_after_a_lapse,
    max_hold_stops_a_hung_body,
    a_body_may_finish_after_a_loss,
    a_bodys_own_error_outranks_a_loss,
    a_lost_hold_is_never_retaken,
    the_shortest_lease_is_accepted,
];

async fn a_long_wait_does_not_shorten_the_lease(s: Scene) {
    let first = granted(s.a.mutex(&s.key).lease(s.lease).lock()).await;
    let second = waiter(s.b.mutex(&s.key).lease(s.lease).wait_forever().lock());
    sleep(s.lease * 3).await;
    assert!(!second.is_finished(), "a renewed hold was granted again");
    first.unlock().await.unwrap();

    let second = second.join().await;
    sleep(s.lease + MOMENT).await;
    second.check().unwrap();
    s.assert_taken(&s.key).await;
}

async fn a_blocked_executor_loses_no_lock(s: Scene) {
    let body = |_| async {
        thread::sleep(s.lease * 2);
        s.assert_taken(&s.key).await;
        Ok::<_, Error>(())
    };
    s.a.mutex(&s.key).lease(s.lease).run(body).await.unwrap();
}

async fn a_fixed_lease_ends_and_its_holder_learns_first(s: Scene) {
    let start = Instant::now();
    let first = granted(s.a.mutex(&s.key).lease(s.lease).renew(false).lock()).await;
    let second = granted(s.b.mutex(&s.key).lock()).await;
    assert!(!first.is_held(), "two holders at once");
    // The holder gives up a margin for drift.
    assert_lasted(start, s.lease * 3 / 4);
    assert_eq!(soon(first.lost()).await, LossReason::Expired);
    assert!(second.fence() > first.fence());
    assert_lost(first.unlock().await, LossReason::Expired);
    s.assert_taken(&s.key).await;
}

async fn a_scope_never_succeeds_after_a_lapse(s: Scene) {
    let guard = granted(s.a.mutex(&s.key).lease(s.lease).renew(false).lock()).await;
    let frozen_in_its_last_poll = async { thread::sleep(s.lease + MOMENT) };
    assert_lost(
        guard.scope(frozen_in_its_last_poll).await,
        LossReason::Expired,
    );
    let late = guard.scope(async { unreachable!("a scope polled its body after the loss") });
    assert_lost::<()>(late.await, LossReason::Expired);
}

async fn max_hold_stops_a_hung_body(s: Scene) {
    let start = Instant::now();
    let hung =
        s.a.mutex(&s.key)
            .max_hold(s.lease)
            .run(|_| pending::<Result<(), Error>>());
    assert_lost(soon(hung).await, LossReason::MaxHold);
    assert_lasted(start, s.lease);
    drop(granted(s.b.mutex(&s.key).lock()).await);
}

async fn a_body_may_finish_after_a_loss(s: Scene) {
    let mut finished = false;
    let (flag, mutex) = (&mut finished, s.a.mutex(&s.key).max_hold(s.lease));
    let call = mutex.on_lost(OnLost::Finish).run(|guard| async move {
        guard.lost().await;
        sleep(MOMENT).await;
        *flag = true;
        Ok::<_, Error>(())
    });
    assert_lost(soon(call).await, LossReason::MaxHold);
    assert!(finished, "the body was cancelled");
}

async fn a_bodys_own_error_outranks_a_loss(s: Scene) {
    let call = s.a.mutex(&s.key).max_hold(s.lease).run(|guard| async move {
        while guard.is_held() {
            thread::sleep(Duration::from_millis(20));
        }
        Err::<(), _>(Error::config(None, "the body's own"))
    });
    assert_eq!(call.await.unwrap_err().to_string(), "the body's own");
}

async fn a_lost_hold_is_never_retaken(s: Scene) {
    let guard = granted(s.a.mutex(&s.key).lease(s.lease).lock()).await;
    s.snatch(&s.key).await;
    soon(guard.lost()).await;
    sleep(s.lease / 2).await;
    assert!(!guard.is_held());
    s.assert_free(&s.key).await;
}

async fn the_shortest_lease_is_accepted(s: Scene) {
    // Load may use up so short a lease, but then the next attempt gets one.
    let guard = granted(s.a.mutex(&s.key).lease(MIN_LEASE).renew(false).lock()).await;
    assert_eq!(soon(guard.lost()).await, LossReason::Expired);
    drop(granted(s.b.mutex(&s.key).lock()).await);
}
