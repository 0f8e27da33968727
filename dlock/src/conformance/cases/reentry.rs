//! Re-entry follows the call chain.

use std::time::Duration;

use super::LINK;
use crate::Error;
use crate::conformance::Fault;
use crate::conformance::scene::{MOMENT, Room, Scene, granted, soon, spawn};

cases![reentry:
    nested_calls_keep_the_hold_and_its_fence,
    it_needs_no_store [LINK],
    siblings_take_turns,
    a_spawned_task_inherits_only_a_guard,
    the_last_guard_releases,
    waiting_for_ones_own_hold_names_the_fix,
];

async fn nested_calls_keep_the_hold_and_its_fence(s: Scene) {
    let mutex = s.a.mutex(&s.key).wait(Duration::ZERO);
    let outer = granted(mutex.lock()).await;
    let nested = async {
        let inner = mutex.run(|_| mutex.run(|guard| async move { Ok::<_, Error>(guard.fence()) }));
        assert_eq!(inner.await.unwrap(), outer.fence());
        mutex
            .try_lock()
            .await
            .unwrap()
            .expect("re-entry")
            .unlock()
            .await
            .unwrap();
    };
    outer.scope(nested).await.unwrap();
    outer.check().unwrap();
    s.assert_taken(&s.key).await;
}

async fn it_needs_no_store(s: Scene) {
    let (client, link) = s.link().await;
    let mutex = client.mutex(&s.key);
    let outer = granted(mutex.lock()).await;
    link.inflict(Fault::Silence);
    let inner = outer.scope(async { granted(mutex.lock()).await.unlock().await });
    soon(inner).await.unwrap().unwrap();
    link.heal();
}

async fn siblings_take_turns(s: Scene) {
    let (mutex, room) = (s.a.mutex(&s.key), Room::default());
    let visit = || {
        mutex.run(|_| async {
            room.visit(1).await;
            Ok::<_, Error>(())
        })
    };
    soon(mutex.run(|_| async { tokio::try_join!(visit(), visit(), visit()) }))
        .await
        .unwrap();
}

async fn a_spawned_task_inherits_only_a_guard(s: Scene) {
    let mutex = s.a.mutex(&s.key);
    let guard = granted(mutex.lock()).await;
    let body = async {
        let own = mutex.clone();
        let stranger = spawn(async move { own.try_lock().await });
        assert!(
            stranger.join().await.unwrap().is_none(),
            "a spawned task re-entered"
        );

        let (own, lent) = (mutex.clone(), guard.reenter());
        let heir = spawn(async move { lent.scope(async { own.try_lock().await }).await });
        assert!(
            heir.join().await.unwrap().unwrap().is_some(),
            "a lent guard did not re-enter"
        );
    };
    soon(guard.scope(body)).await.unwrap();
}

async fn the_last_guard_releases(s: Scene) {
    let first = granted(s.a.mutex(&s.key).lock()).await;
    let second = first.reenter();
    assert_eq!(second.fence(), first.fence());
    first.unlock().await.unwrap();
    second.check().unwrap();
    s.assert_taken(&s.key).await;
    second.unlock().await.unwrap();
    s.assert_free(&s.key).await;
}

async fn waiting_for_ones_own_hold_names_the_fix(s: Scene) {
    let _bare = granted(s.a.mutex(&s.key).lock()).await;
    let error = soon(s.a.mutex(&s.key).wait(MOMENT).lock())
        .await
        .unwrap_err();
    assert!(
        matches!(error, Error::Busy { own_task: true, .. }),
        "{error:?}"
    );
    assert!(error.to_string().contains("guard.scope"), "{error}");
}
