//! Waiters are woken, and nobody starves.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use super::ROOM;
use crate::conformance::scene::{MOMENT, Scene, granted, join_all, spawn, waiter};

cases![waiting:
    tasks_of_one_client_are_served_in_order,
    a_waiter_that_gives_up_holds_nobody_back,
    a_release_that_races_a_new_waiter_is_not_missed [ROOM],
    a_tight_loop_starves_nobody [ROOM],
];

async fn tasks_of_one_client_are_served_in_order(s: Scene) {
    let first = granted(s.b.mutex(&s.key).lock()).await;
    let served = Arc::new(Mutex::new(Vec::new()));
    let mut tasks = Vec::new();
    for place in 0..8 {
        let (call, served) = (s.a.mutex(&s.key).lock(), Arc::clone(&served));
        tasks.push(spawn(async move {
            let _guard = granted(call).await;
            served.lock().unwrap().push(place);
        }));
        sleep(Duration::from_millis(1)).await;
    }
    drop(first);
    join_all(tasks).await;
    assert_eq!(*served.lock().unwrap(), [0, 1, 2, 3, 4, 5, 6, 7]);
}

async fn a_waiter_that_gives_up_holds_nobody_back(s: Scene) {
    let holder = granted(s.a.mutex(&s.key).lock()).await;
    let quitter = waiter(s.b.mutex(&s.key).lock());
    s.let_queue(&s.key, 1).await;
    let patient = waiter(s.c.mutex(&s.key).lock());
    s.let_queue(&s.key, 2).await;

    quitter.abort().await;
    sleep(MOMENT).await;
    assert!(
        !patient.is_finished(),
        "a waiter took its predecessor's leaving for a release"
    );
    drop(holder);
    drop(patient.join().await);
}

async fn a_release_that_races_a_new_waiter_is_not_missed(s: Scene) {
    let mut guard = granted(s.a.mutex(&s.key).lock()).await;
    for round in 1..=12 {
        let next = waiter(s.clients()[round % 2].mutex(&s.key).lock());
        yield_now().await;
        std::thread::sleep(Duration::from_micros(5 << round.min(11)));
        let released = Instant::now();
        drop(guard);
        guard = next.join().await;
        // Less than the third of a lease after which a renewal could hide the miss.
        let took = released.elapsed();
        assert!(
            took < Duration::from_secs(8),
            "the waiter got in after {took:?}"
        );
    }
}

async fn a_tight_loop_starves_nobody(s: Scene) {
    // With several tasks, a local waiter is always ready to take the key.
    let hogs = [(); 3].map(|()| {
        let mutex = s.a.mutex(&s.key);
        spawn(async move {
            while let Ok(_guard) = mutex.lock().await {
                sleep(Duration::from_millis(1)).await;
            }
        })
    });
    for client in [&s.b, &s.c, &s.b] {
        sleep(MOMENT / 6).await;
        drop(granted(client.mutex(&s.key).lock()).await);
    }
    for hog in hogs {
        assert!(!hog.is_finished(), "the loop's lock failed");
        hog.abort().await;
    }
}
