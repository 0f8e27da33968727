//! A guard can be dropped anywhere, and a client serves any runtime or none.

use std::panic::resume_unwind;
use std::thread;

use crate::conformance::scene::{Room, Scene, block_on, granted};

cases![dropping:
    in_a_panic,
    on_a_plain_thread,
    after_its_runtime_is_gone,
    a_later_try_is_ordered_after_it,
    one_client_serves_several_runtimes_at_once,
];

async fn in_a_panic(s: Scene) {
    let guard = granted(s.a.mutex(&s.key).lock()).await;
    let task = tokio::spawn(async move {
        let _guard = guard;
        resume_unwind(Box::new(()))
    });
    assert!(task.await.is_err_and(|error| error.is_panic()));
    drop(granted(s.b.mutex(&s.key).lock()).await);
}

async fn on_a_plain_thread(s: Scene) {
    let mutex = s.a.mutex(&s.key);
    let guard = thread::spawn(move || mutex.blocking_lock())
        .join()
        .unwrap()
        .unwrap();
    s.assert_taken(&s.key).await;
    thread::spawn(move || drop(guard)).join().unwrap();
    drop(granted(s.b.mutex(&s.key).lock()).await);
}

async fn after_its_runtime_is_gone(s: Scene) {
    let call = s.a.mutex(&s.key).lock();
    let guard = thread::spawn(move || block_on(granted(call)))
        .join()
        .unwrap();
    guard.check().unwrap();
    s.assert_taken(&s.key).await;
    drop(guard);
    drop(granted(s.b.mutex(&s.key).lock()).await);
}

async fn a_later_try_is_ordered_after_it(s: Scene) {
    for round in 0..15 {
        let guard = s.a.mutex(&s.key).try_lock().await.unwrap();
        assert!(guard.is_some(), "try {round} overtook the drop before it");
    }
}

async fn one_client_serves_several_runtimes_at_once(s: Scene) {
    let room = Room::default();
    let visit = || async {
        let _guard = granted(s.a.mutex(&s.key).lock()).await;
        room.visit(1).await;
    };
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..3).for_each(|_| block_on(visit())));
        }
    });
}
