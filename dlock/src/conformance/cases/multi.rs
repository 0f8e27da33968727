//! Several keys, all or none.

use std::future::pending;
use std::time::Duration;

use tokio::time::sleep;

use super::ROOM;
use super::exclusion::forbidden;
use crate::Error;
use crate::conformance::scene::{MOMENT, Room, SHORT_WAIT, Scene, granted, join_all, soon, spawn};

cases![multi:
    every_key_is_held_with_a_fence_of_its_own,
    one_busy_key_leaves_the_others_free,
    keys_that_are_already_held_are_reentered,
    losing_one_key_stops_the_body,
    opposite_orders_never_deadlock [ROOM],
    many_keys_are_won_from_callers_of_single_keys [ROOM],
];

async fn every_key_is_held_with_a_fence_of_its_own(s: Scene) {
    let [x, y, z] = ["x", "y", "z"].map(|name| s.named(name));
    let earlier = granted(s.b.mutex(&y).lock()).await.fence();
    let guard = granted(s.a.mutex_all([&z, &x, &y, &x]).lock()).await;
    assert_eq!(
        guard.fences().map(|(key, _)| key).collect::<Vec<_>>(),
        [&x, &y, &z]
    );
    assert_eq!(guard.fence_of(&x), Some(guard.fence()));
    assert!(guard.fence_of(&y) > Some(earlier));
    assert_eq!(guard.fence_of(&s.key), None);
    for key in [&x, &y, &z] {
        s.assert_taken(key).await;
    }
    guard.unlock().await.unwrap();
    for key in [&x, &y, &z] {
        s.assert_free(key).await;
    }
}

async fn one_busy_key_leaves_the_others_free(s: Scene) {
    let [x, y, z] = ["x", "y", "z"].map(|name| s.named(name));
    let _held = granted(s.b.mutex(&y).lock()).await;
    let all = s.a.mutex_all([&x, &y, &z]);
    assert_eq!(all.try_run(forbidden).await.unwrap(), None);
    s.vacated(&x).await;
    let error = soon(all.wait(SHORT_WAIT).run(forbidden)).await.unwrap_err();
    assert!(error.is_busy() && error.key() == Some(&y), "{error}");
    s.vacated(&x).await;
    s.vacated(&z).await;
}

async fn keys_that_are_already_held_are_reentered(s: Scene) {
    let [x, y] = ["x", "y"].map(|name| s.named(name));
    let outer = granted(s.a.mutex(&y).lock()).await;
    let inner = async {
        let both = granted(s.a.mutex_all([&x, &y]).lock()).await;
        assert_eq!(both.fence_of(&y), Some(outer.fence()));
        s.assert_taken(&x).await;
        both.unlock().await.unwrap();
    };
    outer.scope(inner).await.unwrap();
    s.assert_free(&x).await;
    s.assert_taken(&y).await;
}

async fn losing_one_key_stops_the_body(s: Scene) {
    let [x, y] = ["x", "y"].map(|name| s.named(name));
    let call = s.a.mutex_all([&x, &y]).lease(s.lease).run(|_| async {
        s.b.force_unlock(&y).await?;
        pending::<Result<(), Error>>().await
    });
    let error = soon(call).await.unwrap_err();
    assert!(error.is_lost() && error.key() == Some(&y), "{error}");
}

async fn opposite_orders_never_deadlock(s: Scene) {
    let room = Room::default();
    let tasks = (0..4).map(|task| {
        // Any two of these share a key.
        let keys = [["x", "y"], ["y", "x"], ["y", "z"], ["z", "x"]][task].map(|name| s.named(name));
        let (mutex, room) = (s.clients()[task % 3].mutex_all(keys), room.clone());
        spawn(async move {
            for _ in 0..4 {
                let _guard = granted(mutex.lock()).await;
                room.visit(1).await;
            }
        })
    });
    join_all(tasks.collect::<Vec<_>>()).await;
}

async fn many_keys_are_won_from_callers_of_single_keys(s: Scene) {
    let count = s.suite.many_keys.min(500);
    let keys: Vec<_> = (0..count).map(|index| s.named(index)).collect();
    // To wait for the keys one after another would take as long whatever their number.
    let turn = Duration::from_secs(10) / count as u32;
    let relock = |mutex: crate::Mutex| {
        spawn(async move {
            while let Ok(_guard) = mutex.lock().await {
                sleep(turn).await;
            }
        })
    };
    let mutexes = keys.iter().flat_map(|key| [s.b.mutex(key), s.c.mutex(key)]);
    let rivals: Vec<_> = mutexes.map(relock).collect();
    sleep(MOMENT).await;

    let all = granted(s.a.mutex_all(&keys).lock()).await;
    assert_eq!(all.fences().count(), count);
    for rival in rivals {
        assert!(!rival.is_finished(), "a lock of a single key failed");
        rival.abort().await;
    }
}
