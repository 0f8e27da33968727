//! The record adapter, on a store with no clock and on one with everything.

use std::time::{Duration, Instant};

use dlock::backend::record::Cleanup;
use dlock::conformance::{Fault, Link, Suite};
use dlock::{Client, Error, ForceUnlock};
use dlock_tests::process::PATIENCE;
use dlock_tests::record_store::{Abilities, TestRecords};
use tokio::time::{sleep, timeout};

const HOUR: Duration = Duration::from_secs(3600);

async fn is_free(client: &Client) -> bool {
    let guard = client.mutex("key").try_lock().await.unwrap();
    guard.is_some()
}

#[test]
fn a_store_with_no_clock_conforms() {
    let records = TestRecords::new(Abilities::FEWEST);
    let suite = Suite::new(records.store()).link(move || {
        let link = records.with_new_link();
        (link.store(), link)
    });
    suite.run().assert_passed();
}

#[tokio::test]
async fn fences_rise_past_a_record_that_was_deleted() {
    for (cleanup, left) in [(Cleanup::FloorRecord, [""]), (Cleanup::Never, ["key"])] {
        let records = TestRecords::new(Abilities {
            cleanup,
            ..Abilities::ALL
        });
        let mut last_fence = 0;
        for _ in 0..3 {
            let client = records.client();
            for _ in 0..3 {
                let guard = client.mutex("key").lock().await.unwrap();
                assert!(guard.fence() > last_fence, "{cleanup:?}");
                last_fence = guard.fence();
                guard.unlock().await.unwrap();
            }
            records.age(HOUR);
            client.close().await;
            assert_eq!(records.keys(), left);
        }
    }
}

#[tokio::test]
async fn a_key_that_was_used_before_costs_one_write_each_way_and_no_read() {
    let records = TestRecords::new(Abilities::FEWEST);
    let mutex = records.client().mutex("key");
    mutex.lock().await.unwrap().unlock().await.unwrap();
    let (reads, writes) = records.requests();
    mutex.lock().await.unwrap().unlock().await.unwrap();
    assert_eq!(records.requests(), (reads, writes + 2));
}

#[tokio::test]
async fn one_try_gets_past_a_holder_that_died_long_ago_if_the_store_tells_ages() {
    for (abilities, passes) in [(Abilities::ALL, true), (Abilities::FEWEST, false)] {
        let records = TestRecords::new(abilities);
        let link = records.with_new_link();
        let _dead = link.client().mutex("key").lock().await.unwrap();
        link.inflict(Fault::Refuse);
        assert!(!is_free(&records.client()).await);
        records.age(HOUR);
        assert_eq!(is_free(&records.client()).await, passes);
        link.heal();
    }
}

/// Each of these readers is new, so the record's own time all but stands still.
#[tokio::test]
async fn a_dead_reader_expires_while_others_keep_rewriting_its_record() {
    let records = TestRecords::new(Abilities::FEWEST);
    let link = records.with_new_link();
    let lock = link.client().rwlock("key").lease(Duration::from_secs(1));
    let _dead = lock.read().await.unwrap();
    link.inflict(Fault::Refuse);

    let (observer, start) = (records.client(), Instant::now());
    while !is_free(&observer).await {
        assert!(start.elapsed() < Duration::from_secs(15));
        sleep(Duration::from_millis(200)).await;
        let reader = records.client().rwlock("key").read().await.unwrap();
        reader.unlock().await.unwrap();
    }
    link.heal();
}

#[tokio::test]
async fn waiters_stop_writing_while_a_renewal_is_overdue() {
    for (age, waiter_writes) in [(Duration::ZERO, true), (HOUR * 3 / 4, false)] {
        let records = TestRecords::new(Abilities::ALL);
        let _held = records
            .client()
            .mutex("key")
            .lease(HOUR)
            .lock()
            .await
            .unwrap();
        records.age(age);
        let (_, before) = records.requests();
        let waiter = records.client().mutex("key").wait(Duration::from_secs(2));
        assert!(matches!(waiter.lock().await, Err(Error::Busy { .. })));
        assert_eq!(records.requests().1 > before, waiter_writes);
    }
}

#[tokio::test]
async fn a_holder_on_a_slow_link_outlasts_a_crowd_of_waiters() {
    let records = TestRecords::new(Abilities::FEWEST);
    let slow = records.with_new_link();
    let lease = Duration::from_secs(6);
    let guard = slow
        .client()
        .mutex("key")
        .lease(lease)
        .lock()
        .await
        .unwrap();
    slow.inflict(Fault::Delay(Duration::from_millis(100)));
    let mut crowd = tokio::task::JoinSet::new();
    for _ in 0..40 {
        let mutex = records.client().mutex("key").wait(lease + lease / 4);
        crowd.spawn(async move { mutex.lock().await.is_err() });
        sleep(Duration::from_millis(25)).await;
    }
    assert!(crowd.join_all().await.into_iter().all(|refused| refused));
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn a_watch_tells_a_holder_of_a_forced_unlock() {
    let records = TestRecords::new(Abilities::ALL);
    let (client, operator) = (records.client(), records.client());
    let guard = client.mutex("key").lease(HOUR).lock().await.unwrap();
    // Only a waiter starts the watch.
    let _other = operator.mutex("other").lock().await.unwrap();
    let waiter = client.mutex("other").wait(Duration::from_secs(1));
    assert!(waiter.lock().await.is_err());

    let how = ForceUnlock::default().immediate();
    operator.force_unlock_with("key", how).await.unwrap();
    timeout(PATIENCE, guard.lost()).await.unwrap();
}

#[tokio::test]
async fn a_new_key_costs_one_write_and_one_read() {
    let records = TestRecords::new(Abilities::FEWEST);
    let _guard = records.client().mutex("key").lock().await.unwrap();
    assert_eq!(records.requests(), (1, 1));
}

/// The first write of a record has no fence but its holder's.
#[tokio::test]
async fn fences_rise_past_a_holder_that_made_the_record_and_died() {
    for is_swept in [false, true] {
        let records = TestRecords::new(Abilities {
            has_clock: true,
            ..Abilities::FEWEST
        });
        let link = records.with_new_link();
        let dead = link.client().mutex("key").lock().await.unwrap();
        link.inflict(Fault::Refuse);
        records.age(HOUR);
        if is_swept {
            let sweeper = records.client();
            drop(sweeper.mutex("other").lock().await.unwrap());
            sweeper.close().await;
            assert_eq!(records.keys(), ["", "other"]);
        }
        let next = records.client().mutex("key").lock().await.unwrap();
        assert!(next.fence() > dead.fence() + 255);
        link.heal();
    }
}
