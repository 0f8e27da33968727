//! A body that is interrupted keeps its key for the lock delay, since what it started may still land.

use std::future::pending;
use std::panic::resume_unwind;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::MIN_HOLD;
use crate::conformance::scene::{
    MOMENT, PATIENCE, Scene, Task, assert_lasted, assert_lost, granted, soon, spawn, waiter,
};
use crate::{Client, Error, Guard, HoldState, LossReason, Mutex, OnCancel};

cases![delay:
    it_holds_back_another_process,
    it_holds_back_a_local_waiter,
    it_follows_a_panic,
    it_follows_max_hold,
    it_follows_a_dropped_reentry,
    it_can_be_turned_off,
    it_outlasts_its_client_and_is_shown [MIN_HOLD],
];

const DELAY: Duration = Duration::from_secs(1);

/// Longer than the suite waits for anything, and no longer than the default lease.
const LONG_DELAY: Duration = PATIENCE.saturating_add(Duration::from_secs(9));

/// Returns once a body that never ends has started.
async fn hang(mutex: Mutex) -> Task<Result<(), Error>> {
    let (started, has_started) = oneshot::channel();
    let call = spawn(mutex.run(async |_| {
        let _ = started.send(());
        pending().await
    }));
    soon(has_started).await.expect("the body starts");
    call
}

async fn assert_held_back(s: &Scene, client: &Client) {
    let call = hang(s.a.mutex(&s.key).lock_delay(DELAY)).await;
    let next = waiter(client.mutex(&s.key).lock());
    s.let_queue(&s.key, 1).await;
    let dropped = Instant::now();
    call.abort().await;
    let _next = next.join().await;
    assert_lasted(dropped, DELAY);
}

async fn it_holds_back_another_process(s: Scene) {
    assert_held_back(&s, &s.b).await;
}

async fn it_holds_back_a_local_waiter(s: Scene) {
    assert_held_back(&s, &s.a).await;
}

async fn it_follows_a_panic(s: Scene) {
    async fn panic_quietly(_: Guard) -> Result<(), Error> {
        resume_unwind(Box::new(()))
    }
    let start = Instant::now();
    let call = s.a.mutex(&s.key).lock_delay(DELAY).run(panic_quietly);
    assert!(tokio::spawn(call).await.unwrap_err().is_panic());
    let _next = granted(s.b.mutex(&s.key).lock()).await;
    assert_lasted(start, DELAY);
}

async fn it_follows_max_hold(s: Scene) {
    let start = Instant::now();
    let call = hang(s.a.mutex(&s.key).max_hold(s.lease).lock_delay(DELAY)).await;
    let _next = granted(s.b.mutex(&s.key).lock()).await;
    assert_lasted(start, s.lease + DELAY);
    assert_lost(call.join().await, LossReason::MaxHold);
}

async fn it_follows_a_dropped_reentry(s: Scene) {
    let mutex = s.a.mutex(&s.key).lock_delay(DELAY);
    let call = mutex.run(async |_| {
        let start = Instant::now();
        let inner = mutex.run(|_| pending::<Result<(), Error>>());
        timeout(MOMENT, inner).await.unwrap_err();
        Ok::<_, Error>(start)
    });
    let start = soon(call).await.unwrap();
    let _next = granted(s.b.mutex(&s.key).lock()).await;
    assert_lasted(start, DELAY);
}

async fn it_can_be_turned_off(s: Scene) {
    let mutex = s.a.mutex(&s.key).lock_delay(LONG_DELAY);
    hang(mutex.on_cancel(OnCancel::Release)).await.abort().await;
    drop(granted(s.b.mutex(&s.key).lock()).await);
}

async fn it_outlasts_its_client_and_is_shown(s: Scene) {
    let client = s.suite.store.client();
    let call = hang(client.mutex(&s.key).lock_delay(LONG_DELAY)).await;
    call.abort().await;
    soon(client.close()).await;
    s.assert_kept(&s.key, HoldState::Delay, LONG_DELAY).await;
    s.snatch(&s.key).await;
}
