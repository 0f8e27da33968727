//! No lock, no body; one holder; rising fences.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::ROOM;
use crate::conformance::scene::{
    MOMENT, Room, SHORT_WAIT, Scene, assert_lasted, granted, join_all, soon, spawn, waiter,
};
use crate::{Error, Guard, LossReason, MAX_KEY_BYTES, MAX_KEYS, MAX_LEASE, MIN_LEASE};

cases![exclusion:
    a_key_is_busy_until_it_is_unlocked,
    a_busy_key_runs_no_body,
    bad_input_runs_no_body,
    run_releases_whatever_its_body_does,
    joined_futures_are_strangers,
    a_stale_holder_cannot_release_its_successor,
    closing_a_client_ends_its_holds_and_calls,
    draining_fails_the_waiters_and_lets_a_body_finish,
    fences_rise_across_clients_and_forced_unlocks,
    exactly_one_of_racing_tries_wins [ROOM],
    contenders_never_overlap_and_their_fences_rise [ROOM],
];

/// A body that must not run.
pub async fn forbidden(_: Guard) -> Result<(), Error> {
    panic!("the body ran without its lock")
}

async fn a_key_is_busy_until_it_is_unlocked(s: Scene) {
    let guard = granted(s.a.mutex(&s.key).lock()).await;
    assert_eq!(guard.key(), s.key);
    assert!(guard.is_held());
    s.assert_taken(&s.key).await;
    assert!(s.a.mutex(&s.key).try_lock().await.unwrap().is_none());
    s.assert_free(&s.named("other")).await;
    guard.unlock().await.unwrap();
    s.assert_free(&s.key).await;
}

async fn a_busy_key_runs_no_body(s: Scene) {
    let _held = granted(s.a.mutex(&s.key).lock()).await;
    assert_eq!(s.b.mutex(&s.key).try_run(forbidden).await.unwrap(), None);
    for wait in [Duration::ZERO, SHORT_WAIT] {
        let start = Instant::now();
        let result = soon(s.b.mutex(&s.key).wait(wait).run(forbidden)).await;
        assert_lasted(start, wait);
        let Err(Error::Busy {
            key,
            holder,
            own_task: false,
            ..
        }) = result
        else {
            panic!("expected Busy, got {result:?}");
        };
        assert_eq!(key, s.key);
        assert!(holder.is_none_or(|holder| holder.pid == std::process::id()));
    }
}

async fn bad_input_runs_no_body(s: Scene) {
    let too_many = (0..=MAX_KEYS).map(|index| format!("{}{index}", s.prefix));
    for mutex in [
        s.a.mutex(""),
        s.a.mutex("k".repeat(MAX_KEY_BYTES + 1)),
        s.a.mutex_all([s.key.as_str(), ""]),
        s.a.mutex_all(too_many),
    ] {
        let result = soon(mutex.run(forbidden)).await;
        assert!(
            matches!(result, Err(Error::InvalidKey { .. })),
            "{result:?}"
        );
    }
    for lease in [Duration::ZERO, MIN_LEASE / 2, MAX_LEASE * 2, Duration::MAX] {
        let result = soon(s.a.mutex(&s.key).lease(lease).run(forbidden)).await;
        assert!(matches!(result, Err(Error::Config { .. })), "{result:?}");
    }
}

async fn run_releases_whatever_its_body_does(s: Scene) {
    let mutex = s.a.mutex(&s.key);
    let escaped = mutex.run(|guard| async {
        s.assert_taken(&s.key).await;
        Ok::<_, Error>(guard)
    });
    let escaped = escaped.await.unwrap();
    escaped
        .check()
        .expect("the key is held until its last guard goes");
    s.assert_taken(&s.key).await;
    let ended = escaped.lost();
    drop(escaped);
    assert_eq!(soon(ended).await, LossReason::Released);
    s.vacated(&s.key).await;

    let failed = mutex.run(|_| async { Err::<(), _>(Error::config(None, "the body's own")) });
    assert_eq!(failed.await.unwrap_err().to_string(), "the body's own");
    s.vacated(&s.key).await;

    assert_eq!(
        mutex
            .try_run(|_| async { Ok::<_, Error>(7) })
            .await
            .unwrap(),
        Some(7)
    );
}

async fn joined_futures_are_strangers(s: Scene) {
    let room = Room::default();
    let visit = || {
        s.a.mutex(&s.key).run(|_| async {
            room.visit(1).await;
            Ok::<_, Error>(())
        })
    };
    soon(async { tokio::try_join!(visit(), visit(), visit()) })
        .await
        .unwrap();
}

async fn a_stale_holder_cannot_release_its_successor(s: Scene) {
    let stale = granted(s.a.mutex(&s.key).lock()).await;
    s.snatch(&s.key).await;
    let successor = granted(s.b.mutex(&s.key).lock()).await;
    let result = stale.unlock().await;
    assert!(
        result.as_ref().is_err_and(Error::is_lost),
        "the unlock gave {result:?}"
    );
    s.assert_taken(&s.key).await;
    successor.unlock().await.unwrap();
}

async fn closing_a_client_ends_its_holds_and_calls(s: Scene) {
    let (client, busy) = (s.suite.store.client(), s.named("busy"));
    let guard = granted(client.mutex(&s.key).lock()).await;
    let _busy = granted(s.a.mutex(&busy).lock()).await;
    let queued = spawn(client.mutex(&busy).lock());
    let heir = waiter(s.b.mutex(&s.key).lock());
    s.let_queue(&busy, 1).await;

    soon(client.close()).await;
    assert_eq!(soon(guard.lost()).await, LossReason::Closed);
    for result in [
        soon(queued.join()).await,
        soon(client.mutex(&s.key).lock()).await,
    ] {
        assert!(matches!(result, Err(Error::Closed { .. })), "{result:?}");
    }
    drop(heir.join().await);
}

async fn draining_fails_the_waiters_and_lets_a_body_finish(s: Scene) {
    let (client, busy) = (s.suite.store.client(), s.named("busy"));
    let _busy = granted(s.a.mutex(&busy).lock()).await;
    let queued = spawn(client.mutex(&busy).lock());
    s.let_queue(&busy, 1).await;

    let call = client.mutex(&s.key).lease(s.lease).run(async |_| {
        let draining = client.clone();
        let drained = spawn(async move { draining.drain().await });
        let refused = soon(queued.join()).await;
        assert!(matches!(refused, Err(Error::Closed { .. })), "{refused:?}");
        // Longer than the lease, which must still be renewed.
        sleep(s.lease + MOMENT).await;
        s.assert_taken(&s.key).await;
        assert!(!drained.is_finished(), "the drain ended before the body");
        Ok::<_, Error>(drained)
    });
    soon(soon(call).await.unwrap().join()).await;
    s.assert_free(&s.key).await;
}

async fn fences_rise_across_clients_and_forced_unlocks(s: Scene) {
    let mut last = None;
    for round in 0..6 {
        let guard = granted(
            s.clients()[round % 3]
                .mutex(&s.key)
                .lease(s.lease * 2)
                .lock(),
        )
        .await;
        let fence = guard.fence();
        assert!(Some(fence) > last, "fence {fence} came after {last:?}");
        assert!(
            i64::try_from(fence).is_ok(),
            "fence {fence} does not fit a signed column"
        );
        last = Some(fence);
        match round {
            1 | 5 => s.snatch(&s.key).await,
            3 => assert!(s.c.force_unlock(&s.key).await.unwrap()),
            _ => guard.unlock().await.unwrap(),
        }
    }
}

async fn exactly_one_of_racing_tries_wins(s: Scene) {
    for round in 0..10 {
        let key = s.named(round);
        let tries = s
            .clients()
            .map(|client| spawn(client.mutex(&key).try_lock()));
        let guards: Vec<_> = join_all(tries)
            .await
            .into_iter()
            .filter_map(Result::unwrap)
            .collect();
        assert_eq!(guards.len(), 1, "{} tries won one key", guards.len());
        s.assert_taken(&key).await;
    }
}

async fn contenders_never_overlap_and_their_fences_rise(s: Scene) {
    let (room, fences) = (Room::default(), Arc::new(Mutex::new(Vec::new())));
    let tasks = (0..9).map(|task| {
        let mutex = s.clients()[task % 3].mutex(&s.key);
        let (room, fences) = (room.clone(), Arc::clone(&fences));
        spawn(async move {
            for _ in 0..6 {
                let guard = granted(mutex.lock()).await;
                fences.lock().unwrap().push(guard.fence());
                room.visit(1).await;
            }
        })
    });
    join_all(tasks.collect::<Vec<_>>()).await;
    let fences = fences.lock().unwrap();
    assert!(
        fences.is_sorted_by(|a, b| a < b),
        "fences did not rise: {fences:?}"
    );
}
