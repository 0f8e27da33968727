//! Holders in other processes, which exit, die or freeze.

use std::time::Duration;

use tokio::time::sleep;

use super::{MIN_HOLD, Need, READERS, ROOM, SEMAPHORE, WORKER};
use crate::conformance::scene::{Room, Scene, granted, join_all, spawn, waiter};
use crate::conformance::worker::{Worker, WorkerJob};

cases![processes:
    a_killed_holder_is_succeeded_when_its_lease_ends [WORKER],
    a_killed_reader_admits_a_writer [WORKER, READERS],
    a_killed_holders_permit_returns [WORKER, SEMAPHORE],
    a_killed_waiter_delays_others_briefly [WORKER],
    a_minimum_hold_outlasts_a_killed_holder [WORKER, MIN_HOLD],
    a_frozen_holder_knows_when_it_wakes [WORKER, Need::Signals],
    a_release_is_sent_before_the_process_exits [WORKER],
    they_never_overlap_and_their_fences_rise [WORKER, ROOM],
];

/// Longer than the suite waits for anything.
const LONG_LEASE: Duration = Duration::from_secs(30);

async fn assert_succeeded_once_killed(s: &Scene, job: WorkerJob, alive_for: Duration) {
    let mut worker = Worker::start(s, job);
    let fence = worker.lock().await;
    let holders = s.a.holders(&s.key).await.unwrap();
    assert!(
        holders[0]
            .process
            .as_ref()
            .is_none_or(|process| process.pid == worker.pid())
    );

    let heir = waiter(s.a.mutex(&s.key).wait_forever().lock());
    sleep(alive_for).await;
    assert!(
        worker.is_held().await && !heir.is_finished(),
        "a live holder lost its key"
    );
    worker.kill();
    let heir = heir.join().await;
    assert!(heir.fence() > fence || !matches!(job, WorkerJob::Mutex(_)));
}

async fn a_killed_holder_is_succeeded_when_its_lease_ends(s: Scene) {
    // Five renewals, each of which moves the end that the waiter was told.
    assert_succeeded_once_killed(&s, WorkerJob::Mutex(s.lease), s.lease * 2).await;
}

async fn a_killed_reader_admits_a_writer(s: Scene) {
    assert_succeeded_once_killed(&s, WorkerJob::Read(s.lease), s.lease / 4).await;
}

async fn a_killed_holders_permit_returns(s: Scene) {
    let mut worker = Worker::start(&s, WorkerJob::OnlyPermit(s.lease));
    worker.lock().await;
    let semaphore = s.a.semaphore(&s.key, 1);
    assert!(semaphore.try_acquire().await.unwrap().is_none());
    worker.kill();
    drop(granted(semaphore.acquire()).await);
}

async fn a_killed_waiter_delays_others_briefly(s: Scene) {
    let mut worker = Worker::start(&s, WorkerJob::Mutex(s.lease));
    // Once it has held the key it is connected, and will queue without delay.
    worker.lock().await;
    worker.drop_guard();
    let holder = granted(s.a.mutex(&s.key).lock()).await;
    tokio::select! {
        _ = worker.lock() => panic!("two holders at once"),
        () = s.let_queue(&s.key, 1) => {}
    }
    let next = waiter(s.b.mutex(&s.key).lock());
    worker.kill();
    drop(holder);
    drop(next.join().await);
}

async fn a_minimum_hold_outlasts_a_killed_holder(s: Scene) {
    let mut worker = Worker::start(&s, WorkerJob::MinHold(s.lease));
    worker.lock().await;
    sleep(s.lease / 2).await;
    worker.kill();
    sleep(s.lease * 3 / 2).await;
    s.assert_taken(&s.key).await;
    s.snatch(&s.key).await;
}

async fn a_frozen_holder_knows_when_it_wakes(s: Scene) {
    let mut worker = Worker::start(&s, WorkerJob::Mutex(s.lease));
    let fence = worker.lock().await;
    worker.freeze();
    let heir = granted(s.a.mutex(&s.key).lock()).await;
    assert!(heir.fence() > fence);
    worker.thaw();
    assert!(!worker.is_held().await, "two holders at once");
    worker.exit().await;
    s.assert_taken(&s.key).await;
}

async fn a_release_is_sent_before_the_process_exits(s: Scene) {
    let mut worker = Worker::start(&s, WorkerJob::Mutex(LONG_LEASE));
    worker.lock().await;
    s.assert_taken(&s.key).await;
    worker.exit().await;
    drop(granted(s.a.mutex(&s.key).lock()).await);
}

async fn they_never_overlap_and_their_fences_rise(s: Scene) {
    let room = Room::default();
    let (sender, receiver) = std::sync::mpsc::channel();
    let tasks = [(); 3].map(|()| {
        let (mut worker, room, fences) = (
            Worker::start(&s, WorkerJob::Mutex(LONG_LEASE)),
            room.clone(),
            sender.clone(),
        );
        spawn(async move {
            for _ in 0..8 {
                fences.send(worker.lock().await).unwrap();
                room.visit(1).await;
                worker.drop_guard();
            }
            worker.exit().await;
        })
    });
    join_all(tasks).await;
    let fences: Vec<_> = receiver.try_iter().collect();
    assert!(
        fences.is_sorted_by(|a, b| a < b),
        "fences did not rise: {fences:?}"
    );
}
