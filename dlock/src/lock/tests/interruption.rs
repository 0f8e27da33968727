//! Bodies that are dropped before their end.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use futures_util::FutureExt;
use tokio::time::timeout;

use super::{assert_granted_after, millis, pair, pass, work_for};
use crate::{Client, Error, LossReason, OnCancel, finish};

#[tokio::test(start_paused = true)]
async fn a_dropped_body_keeps_its_key_from_everyone_for_the_lock_delay() {
    let (client, rival) = pair();
    let mutex = client.mutex("key");
    for (mutex, next, delay) in [
        (mutex.clone(), &rival, 3000),
        (mutex.clone(), &client, 3000),
        (mutex.clone().lease(millis(500)), &rival, 500),
        (mutex.clone().lock_delay(millis(7000)), &rival, 7000),
        (mutex.on_cancel(OnCancel::Release), &rival, 0),
    ] {
        timeout(millis(10), mutex.run(|_| work_for(100)))
            .await
            .unwrap_err();
        assert_granted_after(next, "key", delay).await;
    }
    let read = client.rwlock("key").run_read(|_| work_for(100));
    timeout(millis(10), read).await.unwrap_err();
    assert_granted_after(&rival, "key", 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_body_and_a_cancelled_wait_delay_nothing() {
    let (client, rival) = pair();
    let failing = client
        .mutex("key")
        .run(async |_| Err::<(), _>(Error::Closed { key: None }));
    failing.await.unwrap_err();
    assert_granted_after(&rival, "key", 0).await;

    let blocker = rival.mutex("z").lock().await.unwrap();
    let waiting = client.mutex_all(["key", "z"]).run(|_| work_for(1));
    timeout(millis(100), waiting).await.unwrap_err();
    drop(blocker);
    assert_granted_after(&rival, "key", 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_max_hold_and_a_timed_out_re_entry_are_interruptions() {
    let (client, rival) = pair();
    let mutex = client.mutex("key");
    let panics = mutex.run(async |_| -> Result<(), Error> { panic!("on purpose") });
    tokio::spawn(panics).await.unwrap_err();
    assert_granted_after(&rival, "key", 3000).await;

    let too_long = mutex
        .clone()
        .max_hold(millis(50))
        .run(|_| work_for(100))
        .await;
    assert!(matches!(
        too_long,
        Err(Error::Lost {
            reason: LossReason::MaxHold,
            ..
        })
    ));
    assert_granted_after(&rival, "key", 3000).await;

    let outer = mutex.run(async |_| {
        timeout(millis(10), mutex.run(|_| work_for(100)))
            .await
            .unwrap_err();
        work_for(1000).await
    });
    outer.await.unwrap();
    assert_granted_after(&rival, "key", 2000).await;
}

#[tokio::test(start_paused = true)]
async fn a_delay_outlives_its_client_and_does_not_hold_up_close() {
    let (client, rival) = pair();
    timeout(millis(10), client.mutex("key").run(|_| work_for(100)))
        .await
        .unwrap_err();
    timeout(millis(5), client.close()).await.unwrap();
    let busy = rival
        .mutex("key")
        .wait(millis(1000))
        .lock()
        .await
        .unwrap_err();
    let Error::Busy {
        retry_after: Some(left),
        ..
    } = busy
    else {
        panic!("{busy:?}");
    };
    assert!(left.abs_diff(millis(2000)) < millis(10), "{left:?}");
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_dropped_resigns_at_once() {
    let (client, rival) = pair();
    let name = String::from("captured");
    let lead = client.election("key").lead("me", async move |_| {
        assert_eq!(name, "captured");
        work_for(100).await
    });
    timeout(millis(10), lead).await.unwrap_err();
    assert_granted_after(&rival, "key", 0).await;
}

#[tokio::test(start_paused = true)]
async fn finishing_work_runs_on_under_its_own_lock_and_those_of_its_callers() {
    let (client, rival) = pair();
    let has_ended = Arc::new(AtomicBool::new(false));
    let (ended, again) = (has_ended.clone(), client.mutex("outer").wait(millis(0)));
    let inner = client.mutex("inner").run(async move |_| {
        pass(5000).await;
        again.run(|_| work_for(0)).await?;
        ended.store(true, SeqCst);
        Ok::<_, Error>(())
    });
    timeout(millis(1000), client.mutex("outer").run(|_| finish(inner)))
        .await
        .unwrap_err();
    let keys = ["outer", "inner"].map(|key| assert_granted_after(&rival, key, 4000));
    futures_util::future::join_all(keys).await;
    assert!(has_ended.load(SeqCst));
}

#[tokio::test(start_paused = true)]
async fn finishing_work_is_dropped_after_one_lease_and_its_bare_guard_is_delayed() {
    let (client, rival) = pair();
    let lock = client.mutex("key").lease(millis(5000)).lock();
    let endless = finish(async {
        let _guard = lock.await;
        std::future::pending::<()>().await;
    });
    timeout(millis(10), endless).await.unwrap_err();
    assert_granted_after(&rival, "key", 8000).await;
}

#[tokio::test(start_paused = true)]
async fn finishing_work_that_is_still_waiting_is_cancelled() {
    let (client, rival) = pair();
    let blocker = rival.mutex("key").lock().await.unwrap();
    timeout(
        millis(10),
        finish(client.mutex("key").run(|_| work_for(500))),
    )
    .await
    .unwrap_err();
    pass(10).await;
    blocker.unlock().await.unwrap();
    assert_granted_after(&rival, "key", 0).await;
}

#[test]
fn finishing_work_with_no_runtime_left_is_delayed() {
    let client = Client::builder("memory://").connect_lazy().unwrap();
    let mutex = client.mutex("key").lock_delay(millis(600_000));
    let (started, has_started) = mpsc::channel();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(finish(mutex.run(async move |_| {
        started.send(()).unwrap();
        work_for(600_000).await
    })));
    has_started.recv().unwrap();
    drop(runtime);
    let error = mutex.wait(millis(0)).blocking_lock().unwrap_err();
    assert!(
        matches!(
            error,
            Error::Busy {
                retry_after: Some(_),
                ..
            }
        ),
        "{error:?}"
    );
}

#[tokio::test]
async fn blocking_work_keeps_the_keys_of_a_cancelled_caller() {
    let client = Client::connect("memory://").await.unwrap();
    let mutex = |key| client.mutex(key).on_cancel(OnCancel::Release);
    let (go_on, wait) = mpsc::channel::<()>();
    let (started, has_started) = tokio::sync::oneshot::channel();
    let call = mutex("outer").run(|_| {
        mutex("inner").run(async |guard| {
            let work = move || (started.send(()), wait.recv());
            guard.spawn_blocking(work).await.map(drop)
        })
    });
    tokio::select! {
        _ = call => panic!("the work ended"),
        _ = has_started => {}
    }
    for key in ["outer", "inner"] {
        assert!(mutex(key).try_lock().await.unwrap().is_none());
    }
    drop(go_on);
    drop(client.mutex_all(["outer", "inner"]).lock().await.unwrap());
}

#[test]
fn synchronous_code_re_enters_and_hears_of_a_loss() {
    let client = Client::builder("memory://").connect_lazy().unwrap();
    let mutex = client.mutex("key").wait(millis(0));
    let fences = mutex.blocking_run(|outer| {
        mutex.blocking_run(|inner| Ok::<_, Error>((outer.fence(), inner.fence())))
    });
    assert!(matches!(fences, Ok((outer, inner)) if outer == inner));
    let closed = mutex.blocking_run(|_| {
        drop(client.close());
        Ok::<_, Error>(())
    });
    assert!(closed.unwrap_err().is_lost());
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_is_never_picked_up_ends_at_its_max_hold() {
    let (client, rival) = pair();
    let mut unpolled = Box::pin(
        client
            .mutex("key")
            .max_hold(millis(500))
            .run(|_| work_for(1)),
    );
    assert!((&mut unpolled).now_or_never().is_none());
    pass(1).await;
    assert_granted_after(&rival, "key", 500).await;
    unpolled.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_drain_fails_waiters_and_lets_running_bodies_end() {
    let client = Client::connect("memory://").await.unwrap();
    let leadership = client.election("leader").campaign("me").await.unwrap();
    let (go_on, wait) = tokio::sync::oneshot::channel::<()>();
    let ledger = client.mutex("ledger");
    let payment = tokio::spawn(client.mutex("order").run(async move |_| {
        wait.await.unwrap();
        ledger.run(|_| work_for(1)).await
    }));
    pass(1).await;
    let mut waiter = Box::pin(client.mutex("order").lock());
    assert!((&mut waiter).now_or_never().is_none());

    let mut drained = Box::pin(client.drain());
    assert!(matches!(waiter.await, Err(Error::Closed { .. })));
    assert!(matches!(
        client.mutex("new").lock().await,
        Err(Error::Closed { .. })
    ));
    assert!((&mut drained).now_or_never().is_none() && leadership.is_held());
    go_on.send(()).unwrap();
    payment.await.unwrap().unwrap();
    drained.await;
    assert!(!leadership.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_drain_lets_finishing_work_take_more_locks_only_if_it_has_one() {
    let (client, _) = pair();
    let work = |first: Option<&'static str>, second: &'static str| {
        let client = client.clone();
        tokio::spawn(crate::finish(async move {
            let _guard = client.mutex_all(first).lock().await?;
            pass(100).await;
            client.mutex(second).lock().await.map(drop)
        }))
    };
    let (started, new) = (work(Some("a"), "b"), work(None, "c"));
    pass(10).await;
    client.drain().await;
    started.await.unwrap().unwrap();
    assert!(matches!(new.await.unwrap(), Err(Error::Closed { .. })));
}
