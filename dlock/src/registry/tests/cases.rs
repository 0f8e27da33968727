//! What only a paused clock and a count of batches can show.

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::{Fault, fleet, millis, pass};
use crate::{Error, LossReason, OnLost};

#[tokio::test(start_paused = true)]
async fn a_release_travels_with_the_next_acquire() {
    let [peer] = fleet();
    for key in 0..10 {
        drop(peer.client.mutex(key.to_string()).lock().await.unwrap());
    }
    pass(2).await;
    assert_eq!(peer.wire.batches(), 11);
}

#[tokio::test(start_paused = true)]
async fn local_waiters_are_handed_the_key_in_order_without_the_store() {
    let [peer] = fleet();
    let mutex = peer.client.mutex("hot");
    let turns = (0..100).map(|_| async { mutex.lock().await.unwrap().fence() });
    let fences = join_all(turns.map(Box::pin)).await;
    pass(2).await;
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
    assert_eq!(peer.wire.batches(), 2);
}

#[tokio::test(start_paused = true)]
async fn many_waiters_cost_the_store_no_more_than_one() {
    let [holder, peer] = fleet();
    let _guard = holder.client.mutex("hot").lock().await.unwrap();
    let waiters: Vec<_> = (0..1000)
        .map(|_| tokio::spawn(peer.client.mutex("hot").lock()))
        .collect();
    pass(9_500).await;
    assert_eq!(peer.wire.batches(), 10);
    assert!(!waiters.iter().any(|waiter| waiter.is_finished()));
}

#[tokio::test(start_paused = true)]
async fn an_idle_client_sends_nothing() {
    let [peer] = fleet();
    let guard = peer.client.mutex("key").lock().await.unwrap();
    guard.unlock().await.unwrap();
    pass(600_000).await;
    assert_eq!(peer.wire.batches(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_does_not_lengthen_a_hold() {
    let [holder, rival] = fleet();
    holder.wire.set(Fault::Slow(200));
    let asked = Instant::now();
    let mutex = holder.client.mutex("key").lease(millis(1500));
    let guard = mutex.lock().await.unwrap();
    holder.wire.set(Fault::Silent);
    let next = tokio::spawn(rival.client.mutex("key").lock());

    assert_eq!(guard.lost().await, LossReason::Expired);
    assert!(asked.elapsed() < millis(1500));
    assert!(!next.is_finished());
    assert!(next.await.unwrap().unwrap().fence() > guard.fence());
}

#[tokio::test(start_paused = true)]
async fn an_outage_costs_a_few_requests_however_many_keys_wait() {
    let [peer] = fleet();
    peer.wire.set(Fault::Refused);
    let calls = (0..500).map(|key| peer.client.mutex(key.to_string()).wait(millis(5000)).lock());
    for outcome in join_all(calls).await {
        assert!(
            matches!(outcome, Err(Error::Unavailable { .. })),
            "{outcome:?}"
        );
    }
    assert!(peer.wire.batches() < 100, "{}", peer.wire.batches());
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_panics_fails_its_batch_and_nothing_else() {
    let [peer] = fleet();
    let held = peer.client.mutex("held").lock().await.unwrap();
    peer.wire.set(Fault::Panics);
    let outcome = peer.client.mutex("key").try_lock().await;
    assert!(
        matches!(outcome, Err(Error::Unavailable { .. })),
        "{outcome:?}"
    );

    peer.wire.set(Fault::None);
    pass(60_000).await;
    assert!(held.is_held());
}

#[tokio::test(start_paused = true)]
async fn waiting_readers_share_one_turn_between_writers() {
    let [first, readers, second] = fleet();
    let writing = first.client.mutex("key").lock().await.unwrap();
    let reads = [(); 3].map(|()| tokio::spawn(readers.client.rwlock("key").read()));
    pass(10).await;
    let next_writer = tokio::spawn(second.client.mutex("key").lock());
    pass(10).await;
    drop(writing);
    pass(10).await;
    assert!(reads.iter().all(|read| read.is_finished()) && !next_writer.is_finished());
}

/// ZooKeeper vouches for as little as 21 s of the default lease.
#[tokio::test(start_paused = true)]
async fn a_hold_that_is_vouched_for_less_than_its_lease_outlasts_an_outage() {
    for outage_starts in (0..15_000).step_by(500) {
        let [peer] = fleet();
        peer.wire.set(Fault::Vouches(21_000));
        let guard = peer.client.mutex("key").lock().await.unwrap();
        pass(outage_starts).await;
        peer.wire.set(Fault::Refused);
        pass(17_000).await;
        peer.wire.set(Fault::Vouches(21_000));
        pass(30_000).await;
        assert!(guard.is_held(), "after {outage_starts} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_left_is_that_of_the_key_that_ends_first() {
    let [peer] = fleet();
    let mutex = |key| peer.client.mutex(key).lease(millis(3000));
    let outer = mutex("a").max_hold(millis(2500)).lock().await.unwrap();
    let both = peer.client.mutex_all(["a", "b"]).lease(millis(9000));
    let inner = outer.scope(async { both.lock().await }).await;
    let (inner, renewed) = (inner.unwrap().unwrap(), mutex("c").lock().await.unwrap());
    pass(1500).await;
    let left = [&inner, &renewed].map(|guard| guard.time_left().as_millis());
    assert!(matches!(left, [990..=1010, 2300..2500]), "{left:?}");
    pass(1100).await;
    assert_eq!(inner.time_left(), millis(0));
}

#[tokio::test(start_paused = true)]
async fn many_readers_renew_ahead_of_a_backlog() {
    let [peer] = fleet();
    let lock = peer.client.rwlock("key").lease(millis(900));
    let readers = join_all((0..100).map(|_| lock.read())).await;
    peer.wire.set(Fault::Slow(5));
    let backlog = (0..2000).map(|key| peer.client.mutex(key.to_string()).lock());
    let _guards = join_all(backlog).await;
    assert!(
        readers
            .iter()
            .all(|guard| guard.as_ref().unwrap().is_held())
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_is_never_polled_again_holds_up_no_other_answer() {
    let [peer] = fleet();
    let lock = |key: u32| Box::pin(peer.client.mutex(key.to_string()).lock());
    let mut stalled = lock(0);
    assert!((&mut stalled).now_or_never().is_none());
    let others = tokio::time::timeout(millis(100), join_all((1..8).map(lock))).await;
    assert!(others.unwrap().iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_timer_fires_on_time_among_thousands_that_were_cancelled() {
    let [peer] = fleet();
    let mutex = peer.client.mutex("key");
    let _guard = mutex.lock().await.unwrap();
    let asked = Instant::now();
    let waiter = tokio::spawn(mutex.clone().wait(millis(700)).lock());
    pass(1).await;
    for wait in 0..20_000 {
        let cancelled = mutex.clone().wait(millis(100 + wait % 1000)).lock();
        assert!(cancelled.now_or_never().is_none());
    }
    assert!(waiter.await.unwrap().unwrap_err().is_busy());
    assert!((millis(700)..millis(710)).contains(&asked.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_body_does_not_start_if_its_hold_ends_while_it_is_made() {
    for on_lost in [OnLost::Cancel, OnLost::Finish] {
        let [peer] = fleet();
        let mut started = false;
        let mutex = peer.client.mutex("key").on_lost(on_lost);
        let outcome = mutex.run(|_| {
            drop(peer.client.close());
            async {
                started = true;
                Ok::<_, Error>(())
            }
        });
        assert!(outcome.await.unwrap_err().is_lost());
        assert!(!started);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_was_given_is_kept_to_and_a_try_gives_the_store_its_time() {
    let [peer] = fleet();
    peer.wire.set(Fault::Silent);
    let asked = Instant::now();
    let outcome = peer.client.mutex("a").wait(millis(100)).lock().await;
    assert!(
        matches!(outcome, Err(Error::Unavailable { .. })),
        "{outcome:?}"
    );
    assert!((millis(100)..millis(130)).contains(&asked.elapsed()));

    let [peer] = fleet();
    peer.wire.set(Fault::Slow(900));
    assert!(peer.client.mutex("a").try_lock().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_try_and_an_unlock_outlast_one_dead_connection() {
    let [peer] = fleet();
    let mend_soon = || async {
        peer.wire.set(Fault::Silent);
        pass(1).await;
        peer.wire.set(Fault::Slow(200));
    };
    let (_, guard) = tokio::join!(biased; mend_soon(), peer.client.mutex("a").try_lock());
    let guard = guard.unwrap().unwrap();
    let (_, unlocked) = tokio::join!(biased; mend_soon(), async { guard.unlock().await });
    unlocked.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_to_a_minimum_hold_costs_one_lease() {
    let [peer, rival] = fleet();
    peer.wire.set(Fault::ReplyLost);
    let daily = peer.client.mutex("job").min_hold(millis(86_400_000));
    let call = tokio::spawn(daily.try_lock());
    pass(1).await;
    peer.wire.set(Fault::Refused);
    peer.client.close().await;
    call.await.unwrap().unwrap_err();
    let after_one_lease = rival.client.mutex("job").wait(millis(30_000));
    drop(after_one_lease.lock().await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn every_key_of_a_multi_lock_has_its_minimum_once_the_call_returns() {
    let [peer, rival] = fleet();
    let second = rival.client.mutex("b").lock().await.unwrap();
    let both = peer.client.mutex_all(["a", "b"]).min_hold(millis(600_000));
    let call = tokio::spawn(both.wait(millis(5000)).lock());
    pass(1000).await;
    drop(second);
    let _guard = call.await.unwrap().unwrap();
    peer.wire.set(Fault::Refused);
    pass(590_000).await;
    for key in ["a", "b"] {
        assert!(rival.client.mutex(key).try_lock().await.unwrap().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_multi_lock_of_many_busy_keys_waits_for_them_together() {
    let [peer, first, second] = fleet();
    let keys: Vec<_> = (0..500).map(|key| key.to_string()).collect();
    for (rival, key) in keys.iter().flat_map(|key| [(&first, key), (&second, key)]) {
        let mutex = rival.client.mutex(key);
        tokio::spawn(async move {
            while let Ok(_guard) = mutex.lock().await {
                pass(20).await;
            }
        });
    }
    pass(30).await;
    let all = peer.client.mutex_all(&keys).wait(millis(2000));
    assert_eq!(all.lock().await.unwrap().fences().count(), 500);
}

#[tokio::test(start_paused = true)]
async fn large_multi_locks_that_overlap_do_not_deadlock() {
    let peers: [_; 4] = fleet();
    let calls = peers.iter().enumerate().map(|(index, peer)| async move {
        peer.wire.set(Fault::Slow(20 + 7 * index as u64));
        let keys = (index..60).map(|key| format!("{key:02}"));
        let all = peer.client.mutex_all(keys).wait(millis(120_000));
        for _ in 0..3 {
            let _guard = all.lock().await.unwrap();
            pass(300).await;
        }
    });
    join_all(calls).await;
}

#[tokio::test(start_paused = true)]
async fn an_outage_after_a_local_holder_has_left_is_not_busy() {
    let [peer] = fleet();
    let mutex = peer.client.mutex("key").wait(millis(1000));
    let guard = mutex.lock().await.unwrap();
    let waiter = tokio::spawn(mutex.lock());
    pass(50).await;
    peer.wire.set(Fault::Silent);
    drop(guard);
    let outcome = waiter.await.unwrap();
    assert!(
        matches!(outcome, Err(Error::Unavailable { .. })),
        "{outcome:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_body_starts_even_if_the_reply_to_its_minimum_hold_is_lost() {
    let [peer] = fleet();
    peer.wire.set(Fault::Slow(5));
    let daily = peer.client.mutex("job").min_hold(millis(86_400_000));
    let call = tokio::spawn(daily.try_run(async |_| Ok::<_, Error>(())));
    pass(1).await;
    peer.wire.set(Fault::Silent);
    assert_eq!(call.await.unwrap().unwrap(), Some(()));
}

#[cfg(feature = "once")]
#[tokio::test(start_paused = true)]
async fn a_drain_waits_until_a_result_is_kept() {
    let [peer, other] = fleet();
    let job = crate::Once::new("job").keep(millis(60_000));
    let work = job.clone().client(&peer.client).run(async |_| {
        pass(100).await;
        Ok::<_, Error>(7)
    });
    let work = tokio::spawn(work);
    pass(10).await;
    peer.wire.set(Fault::Refused);
    let drained = tokio::spawn(peer.client.drain());
    pass(10_000).await;
    peer.wire.set(Fault::None);
    drained.await.unwrap();
    assert_eq!(work.await.unwrap().unwrap(), 7);
    let again = job.client(&other.client).run(async |_| Ok::<_, Error>(8));
    assert_eq!(again.await.unwrap(), 7);
}
