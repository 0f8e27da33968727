//! Locks that are asked for inside a hold of the same key.

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::{assert_granted_after, millis, pair, pass, work_for};
use crate::{Error, LossReason, OnDoubt, OnLost};

#[tokio::test(start_paused = true)]
async fn a_key_is_held_until_its_last_guard_goes() {
    let (client, rival) = pair();
    let mutex = client.mutex("key");
    let moves_a_guard = mutex.run(async |_| {
        let inner = mutex.lock().await?;
        tokio::spawn(async move {
            pass(500).await;
            inner.unlock().await.unwrap();
        });
        Ok::<_, Error>(())
    });
    moves_a_guard.await.unwrap();
    assert_granted_after(&rival, "key", 500).await;

    let spawns = mutex.run(async |guard| Ok::<_, Error>(tokio::spawn(guard.scope(pass(700)))));
    let scope = spawns.await.unwrap();
    assert_granted_after(&rival, "key", 700).await;
    scope.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_scope_of_the_outer_guard_re_enters_inside_a_re_entry() {
    let (client, _) = pair();
    let mutex = client.mutex("key").wait(millis(0));
    let refund = || mutex.run(|_| work_for(1));
    let call = mutex.run(async |outer| {
        let made_outside = outer.scope(refund());
        let inner = mutex.run(async |_| {
            made_outside.await??;
            outer.scope(refund()).await??;
            tokio::spawn(outer.scope(refund())).await.unwrap()?
        });
        inner.await
    });
    call.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn reads_inside_a_write_overlap_each_other_but_no_write() {
    let (client, _) = pair();
    let lock = client.rwlock("key").wait(millis(0));
    let call = lock.run_write(async |_| {
        let readers = (lock.read().await?, lock.read().await?);
        assert!(lock.try_write().await?.is_none());
        let write_inside = || {
            readers
                .0
                .scope(async { lock.try_write().await.map(|it| it.is_some()) })
        };
        assert!(matches!(
            write_inside().await?,
            Err(Error::Unsupported { .. })
        ));
        drop(readers.1);
        assert!(write_inside().await??);
        Ok::<_, Error>(())
    });
    call.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn calls_inside_a_permit_use_the_free_ones_too() {
    let (client, _) = pair();
    for (permits, rounds) in [(8, 1), (4, 2), (1, 8)] {
        let semaphore = client.semaphore(permits.to_string(), permits);
        let started = Instant::now();
        let call = semaphore.run(async |_| {
            let calls = join_all([(); 8].map(|()| semaphore.run(|_| work_for(1000)))).await;
            calls.into_iter().collect::<Result<(), _>>()
        });
        call.await.unwrap();
        assert_eq!(started.elapsed().as_secs(), rounds);
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_option_takes_effect_or_is_refused() {
    let (client, _) = pair();
    let mutex = client.mutex("key");
    let call = mutex.run(async |outer| {
        for (inner, option) in [
            (mutex.clone().min_hold(millis(1000)), "min_hold"),
            (mutex.clone().on_lost(OnLost::Finish), "on_lost"),
            (mutex.clone().on_doubt(OnDoubt::Continue), "on_doubt"),
        ] {
            let error = inner.run(|_| work_for(0)).await.unwrap_err();
            assert!(matches!(error, Error::Unsupported { .. }), "{error:?}");
            assert!(error.to_string().contains(option), "{error}");
        }
        let started = Instant::now();
        let hung = mutex
            .clone()
            .max_hold(millis(200))
            .run(|_| work_for(9000))
            .await;
        assert!(matches!(
            hung,
            Err(Error::Lost {
                reason: LossReason::MaxHold,
                ..
            })
        ));
        assert!(started.elapsed() < millis(210));
        outer.check()
    });
    call.await.unwrap();

    let finishing = client.mutex("other").on_lost(OnLost::Finish);
    finishing
        .run(|_| finishing.run(|_| work_for(1)))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn unlock_inside_run_says_that_it_released_nothing() {
    let (client, _) = pair();
    let unlocked = client
        .mutex("key")
        .run(|guard| async { guard.unlock().await })
        .await;
    assert!(
        matches!(unlocked, Err(Error::Unsupported { .. })),
        "{unlocked:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_writer_behind_its_own_clients_reader_holds_back_other_readers() {
    let (client, rival) = pair();
    let reader = client.rwlock("key").read().await.unwrap();
    let writer = tokio::spawn(client.rwlock("key").write());
    pass(10).await;
    assert!(rival.rwlock("key").try_read().await.unwrap().is_none());
    drop(reader);
    pass(5).await;
    assert!(writer.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_is_cancelled_often_still_reports_the_leader() {
    let (client, rival) = pair();
    let mut follower = client.election("key").follow();
    assert_eq!(follower.next().await.unwrap(), None);
    let _leader = rival.election("key").campaign("new").await.unwrap();
    for _ in 0..5 {
        if let Ok(leader) = tokio::time::timeout(millis(200), follower.next()).await {
            return assert_eq!(leader.unwrap().unwrap().value.as_deref(), Some("new"));
        }
    }
    panic!("the new leader was never reported");
}

#[tokio::test(start_paused = true)]
async fn the_next_re_entry_waits_out_the_delay_of_an_interrupted_one() {
    let (client, _) = pair();
    let (mutex, started) = (client.mutex("key"), Instant::now());
    let call = mutex.run(async |_| {
        let interrupted = tokio::time::timeout(millis(5), mutex.run(|_| work_for(100)));
        let next = mutex.run(async |_| Ok::<_, Error>(started.elapsed()));
        tokio::join!(biased; interrupted, next).1
    });
    assert!(call.await.unwrap().abs_diff(millis(3005)) < millis(5));
}

#[tokio::test(start_paused = true)]
async fn a_re_entry_that_is_kept_out_by_another_says_by_whose_and_for_how_long() {
    let (client, _) = pair();
    let mutex = client.mutex("key").wait(millis(50));
    let outer = mutex.lock().await.unwrap();
    let reenter = || outer.scope(mutex.lock()).map(Result::unwrap);

    let sibling = reenter().await.unwrap();
    assert!(matches!(
        reenter().await,
        Err(Error::Busy { own_task: true, .. })
    ));
    let elsewhere = tokio::spawn(reenter()).await.unwrap();
    assert!(matches!(
        elsewhere,
        Err(Error::Busy {
            own_task: false,
            ..
        })
    ));
    drop(sibling);

    let interrupted = tokio::time::timeout(millis(5), mutex.run(|_| work_for(100)));
    outer.scope(interrupted).await.unwrap().unwrap_err();
    let delayed = reenter().await;
    assert!(
        matches!(
            delayed,
            Err(Error::Busy {
                retry_after: Some(_),
                ..
            })
        ),
        "{delayed:?}"
    );
}
