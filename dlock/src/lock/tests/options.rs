//! Limits, retries, and the order in which a multi-lock asks.

use futures_util::FutureExt;
use tokio::time::Instant;

use super::{fleet, millis, pair, pass};
use crate::registry::tests::Fault;
use crate::{Error, LossReason};

#[tokio::test(start_paused = true)]
async fn an_option_that_is_out_of_range_is_refused_by_name() {
    let (client, _) = pair();
    let (mutex, two_years) = (|| client.mutex("key"), millis(1000) * 86_400 * 730);
    for (mutex, name) in [
        (mutex().max_hold(millis(0)), "max_hold"),
        (mutex().min_hold(two_years), "min_hold"),
        (mutex().lock_delay(two_years), "lock_delay"),
        (mutex().note("x".repeat(257)), "note"),
    ] {
        let error = mutex.lock().await.unwrap_err();
        assert!(
            matches!(error, Error::Config { .. }) && error.to_string().contains(name),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_ends_at_its_max_hold_or_its_fixed_lease_whichever_is_first() {
    for (renew, max_hold, ends_at, reason) in [
        (true, 2000, 2000, LossReason::MaxHold),
        (false, 500, 500, LossReason::MaxHold),
        (false, 1000, 1000, LossReason::Expired),
        (false, 2000, 1000, LossReason::Expired),
    ] {
        let (client, _) = pair();
        let both = client
            .mutex_all(["a", "b"])
            .lease(millis(1000))
            .renew(renew);
        let guard = both.max_hold(millis(max_hold)).lock().await.unwrap();
        let granted = Instant::now();
        assert_eq!(guard.lost().await, reason);
        assert!(granted.elapsed().abs_diff(millis(ends_at)) < millis(5));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_is_renewed_only_while_later_keys_are_awaited() {
    let [peer, rival] = fleet();
    let lone = peer.client.mutex("a").lease(millis(900)).renew(false);
    lone.lock().await.unwrap().lost().await;
    pass(100).await;
    assert_eq!(peer.wire.batches(), 2);

    let second = rival.client.mutex("b").lock().await.unwrap();
    let both = peer.client.mutex_all(["a", "b"]).lease(millis(900));
    let call = tokio::spawn(both.renew(false).lock());
    pass(1500).await;
    assert!(rival.client.mutex("a").try_lock().await.unwrap().is_none());
    drop(second);
    assert!(call.await.unwrap().unwrap().is_held());
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_lapses_before_it_is_picked_up_is_taken_again_while_the_wait_lasts() {
    for (wait, is_granted) in [(30_000, true), (400, false)] {
        let (client, _) = pair();
        let mutex = client.mutex("key").max_hold(millis(100)).wait(millis(wait));
        let mut call = Box::pin(mutex.lock());
        for _ in 0..3 {
            assert!((&mut call).now_or_never().is_none());
            pass(200).await;
        }
        assert_eq!(call.await.is_ok(), is_granted);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_slow_multi_lock_that_waits_asks_for_many_keys_together() {
    for (keys, each_way, wait, is_one_by_one) in [
        (9, 60, 30_000, false),
        (8, 60, 30_000, true),
        (9, 60, 0, true),
        (12, 0, 30_000, true),
    ] {
        let [peer] = fleet();
        peer.wire.set(Fault::Slow(each_way));
        let all = peer.client.mutex_all((0..keys).map(|key| key.to_string()));
        let _guard = all.wait(millis(wait)).lock().await.unwrap();
        assert_eq!(peer.wire.batches() == keys, is_one_by_one, "{keys} keys");
    }
}
