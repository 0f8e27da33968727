//! A network that breaks between one client and the store.

use std::fmt::Debug;

use tokio::time::{Instant, sleep};

use super::LINK;
use super::exclusion::forbidden;
use crate::backend::REQUEST_TIMEOUT;
use crate::conformance::scene::{MOMENT, Scene, eventually, granted, soon, spawn, waiter};
use crate::conformance::{Fault, Link};
use crate::{Error, LossReason};

cases![links:
    a_hold_survives_a_failed_renewal [LINK],
    a_silenced_holder_learns_first_and_later_holds_are_renewed [LINK],
    a_waiter_cut_off_for_a_lease_gets_a_live_hold_or_an_error [LINK],
    a_silent_store_fails_a_try [LINK],
    a_short_wait_on_a_silent_store_is_kept_to [LINK],
    stranded_connections_are_replaced [LINK],
    a_try_replaces_a_stranded_connection [LINK],
    an_outage_is_an_error_that_clears [LINK],
    a_waiting_call_rides_out_an_outage [LINK],
    a_late_grant_is_one_hold [LINK],
    a_grant_whose_reply_is_lost_is_one_hold [LINK],
    a_try_whose_reply_is_lost_leaves_nothing [LINK],
    a_repeated_release_spares_the_next_hold [LINK],
    a_failed_release_is_finished_and_hides_no_error [LINK],
    a_missed_wake_only_delays_a_waiter [LINK],
];

/// Ends a silence without delivering what it held back.
fn lose_and_heal(link: &dyn Link) {
    link.inflict(Fault::Refuse);
    link.heal();
}

#[track_caller]
fn assert_unavailable<T: Debug>(result: Result<T, Error>) {
    assert!(
        matches!(result, Err(Error::Unavailable { .. })),
        "expected Unavailable, got {result:?}"
    );
}

async fn a_hold_survives_a_failed_renewal(s: Scene) {
    let (client, link) = s.link().await;
    let lease = s.lease * 4;
    let guard = granted(client.mutex(&s.key).lease(lease).lock()).await;
    // The first renewal is due after a third of the lease.
    sleep(lease / 4).await;
    link.inflict(Fault::Refuse);
    sleep(lease / 6).await;
    link.heal();
    sleep(lease * 2 / 3).await;
    guard.check().unwrap();
    s.assert_taken(&s.key).await;
}

async fn a_silenced_holder_learns_first_and_later_holds_are_renewed(s: Scene) {
    let (client, link) = s.link().await;
    let mutex = client.mutex(&s.key).lease(s.lease);
    let first = granted(mutex.lock()).await;
    sleep(s.lease / 2).await;
    link.inflict(Fault::Silence);
    let second = granted(s.b.mutex(&s.key).lock()).await;
    assert!(!first.is_held(), "two holders at once");
    assert_eq!(soon(first.lost()).await, LossReason::Expired);
    assert!(second.fence() > first.fence());

    // The renewals that were held back now arrive late.
    link.heal();
    eventually("the client is back", || client.ping()).await;
    assert!(!first.is_held(), "a lost hold came back");
    drop(first);
    second.unlock().await.unwrap();

    let third = granted(mutex.lock()).await;
    sleep(s.lease + MOMENT).await;
    third.check().unwrap();
    s.assert_taken(&s.key).await;
}

async fn a_waiter_cut_off_for_a_lease_gets_a_live_hold_or_an_error(s: Scene) {
    let (client, link) = s.link().await;
    let holder = granted(s.a.mutex(&s.key).lock()).await;
    let call = spawn(client.mutex(&s.key).lease(s.lease).lock());
    s.let_queue(&s.key, 1).await;
    link.inflict(Fault::Silence);
    sleep(s.lease * 3 / 2).await;
    holder.unlock().await.unwrap();
    let overtaker = granted(s.b.mutex(&s.key).lock()).await;

    lose_and_heal(&*link);
    sleep(MOMENT * 3).await;
    let ended_early = call.is_finished();
    overtaker.unlock().await.unwrap();
    match soon(call.join()).await {
        Ok(guard) => {
            assert!(!ended_early, "two holders at once");
            s.assert_taken(&s.key).await;
            guard.unlock().await.unwrap();
        }
        failed => assert_unavailable(failed),
    }
}

async fn a_silent_store_fails_a_try(s: Scene) {
    let (client, link) = s.link().await;
    link.inflict(Fault::Silence);
    let start = Instant::now();
    assert_unavailable(soon(client.mutex(&s.key).try_run(forbidden)).await);
    assert!(
        start.elapsed() < REQUEST_TIMEOUT * 6,
        "it took {:?}",
        start.elapsed()
    );
    lose_and_heal(&*link);
}

async fn a_short_wait_on_a_silent_store_is_kept_to(s: Scene) {
    let (client, link) = s.link().await;
    link.inflict(Fault::Silence);
    // Load may delay one call, but not most of them.
    let mut times = Vec::new();
    for round in 0..3 {
        let (mutex, start) = (
            client.mutex(s.named(round)).wait(MOMENT / 3),
            Instant::now(),
        );
        assert_unavailable(soon(mutex.run(forbidden)).await);
        times.push(start.elapsed());
    }
    times.sort();
    assert!(times[1] < REQUEST_TIMEOUT / 2, "the calls took {times:?}");
    lose_and_heal(&*link);
}

async fn a_try_replaces_a_stranded_connection(s: Scene) {
    let (client, link) = s.link().await;
    sleep(MOMENT).await;
    link.inflict(Fault::Strand);
    let guard = soon(client.mutex(&s.key).try_lock()).await.unwrap();
    assert!(guard.is_some(), "a free key was busy");
    s.assert_taken(&s.key).await;
}

async fn stranded_connections_are_replaced(s: Scene) {
    let (client, link) = s.link().await;
    link.inflict(Fault::Strand);
    let _guard = granted(client.mutex(&s.key).lock()).await;
    s.assert_taken(&s.key).await;
}

async fn an_outage_is_an_error_that_clears(s: Scene) {
    let (client, link) = s.cold_link();
    link.inflict(Fault::Refuse);
    let mutex = client.mutex(&s.key);
    let calls = async {
        tokio::join!(
            mutex.try_run(forbidden),
            client.mutex(s.named("waiting")).wait(MOMENT).run(forbidden),
            client.holders(&s.key),
            client.ping(),
        )
    };
    let (tried, waited, holders, ping) = soon(calls).await;
    assert_unavailable(tried);
    assert_unavailable(waited);
    assert_unavailable(holders);
    assert_unavailable(ping);
    link.heal();
    drop(granted(mutex.lock()).await);
}

async fn a_waiting_call_rides_out_an_outage(s: Scene) {
    let (client, link) = s.link().await;
    link.inflict(Fault::Refuse);
    let call = waiter(client.mutex(&s.key).lock());
    sleep(MOMENT * 3).await;
    assert!(!call.is_finished(), "the call ended during the outage");
    link.heal();
    let _guard = call.join().await;
    s.assert_taken(&s.key).await;
}

async fn assert_one_hold(s: &Scene, guard: crate::Guard) {
    assert_eq!(s.c.holders(&s.key).await.unwrap().len(), 1);
    guard.unlock().await.unwrap();
    s.vacated(&s.key).await;
}

async fn a_late_grant_is_one_hold(s: Scene) {
    let (client, link) = s.link().await;
    link.inflict(Fault::SilenceReplies);
    let call = waiter(client.mutex(&s.key).lock());
    sleep(REQUEST_TIMEOUT + MOMENT).await;
    link.heal();
    assert_one_hold(&s, call.join().await).await;
}

async fn a_grant_whose_reply_is_lost_is_one_hold(s: Scene) {
    let (client, link) = s.link().await;
    link.inflict(Fault::SilenceReplies);
    let call = waiter(client.mutex(&s.key).lock());
    sleep(MOMENT).await;
    lose_and_heal(&*link);
    assert_one_hold(&s, call.join().await).await;
}

async fn a_try_whose_reply_is_lost_leaves_nothing(s: Scene) {
    let (client, link) = s.link().await;
    link.inflict(Fault::SilenceReplies);
    let call = spawn(client.mutex(&s.key).try_lock());
    sleep(MOMENT).await;
    link.inflict(Fault::Refuse);
    assert_unavailable(soon(call.join()).await);
    link.heal();
    s.vacated(&s.key).await;
}

async fn a_repeated_release_spares_the_next_hold(s: Scene) {
    let (client, link) = s.link().await;
    let first = granted(client.mutex(&s.key).lock()).await;
    link.inflict(Fault::SilenceReplies);
    drop(first);
    sleep(MOMENT).await;
    let second = waiter(client.mutex(&s.key).lock());
    sleep(MOMENT).await;
    lose_and_heal(&*link);
    let second = second.join().await;
    sleep(MOMENT * 3).await;
    assert_one_hold(&s, second).await;
}

async fn a_failed_release_is_finished_and_hides_no_error(s: Scene) {
    let (client, link) = s.link().await;
    let call = client.mutex(&s.key).run(|_| async {
        link.inflict(Fault::Refuse);
        Err::<(), _>(Error::config(None, "the body's own"))
    });
    assert_eq!(soon(call).await.unwrap_err().to_string(), "the body's own");
    let next = waiter(s.b.mutex(&s.key).lock());
    sleep(MOMENT * 3).await;
    assert!(
        !next.is_finished(),
        "a lost connection freed the key before its lease ended"
    );
    link.heal();
    drop(next.join().await);
}

async fn a_missed_wake_only_delays_a_waiter(s: Scene) {
    let (client, link) = s.link().await;
    let holder = granted(s.a.mutex(&s.key).lock()).await;
    let next = waiter(client.mutex(&s.key).lock());
    s.let_queue(&s.key, 1).await;
    link.inflict(Fault::Silence);
    holder.unlock().await.unwrap();
    sleep(MOMENT).await;
    link.inflict(Fault::Cut);
    link.heal();
    assert_one_hold(&s, next.join().await).await;
}
