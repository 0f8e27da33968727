//! Who holds what.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::ROOM;
use crate::conformance::scene::{MOMENT, Scene, eventually, granted, join_all, soon, waiter};
use crate::{HoldState, Mode, Process};

cases![inspection:
    a_holder_is_described_truly,
    a_note_comes_back_unchanged,
    waiters_are_counted,
    a_prefix_is_not_a_pattern,
    a_healthy_store_passes_ping_and_check,
    a_long_listing_is_complete [ROOM],
];

async fn listed(s: &Scene, prefix: &str) -> Vec<String> {
    let locks = s.b.list(prefix).collect().await.unwrap();
    assert!(
        locks.iter().all(|lock| !lock.holders.is_empty()),
        "a free key was listed: {locks:?}"
    );
    locks.into_iter().map(|lock| lock.key).collect()
}

/// A store may leave a field out, but not get it wrong.
async fn a_holder_is_described_truly(s: Scene) {
    assert_eq!(s.b.holders(&s.key).await.unwrap(), []);
    let (start, lease, slack) = (Instant::now(), s.lease * 5, Duration::from_secs(1));
    let guard = granted(s.a.mutex(&s.key).lease(lease).lock()).await;
    sleep(MOMENT).await;

    let info = s.b.inspect(&s.key).await.unwrap();
    assert_eq!(
        (&info.key, info.holders.len(), info.waiters),
        (&s.key, 1, 0)
    );
    let holder = &info.holders[0];
    assert_eq!(
        (holder.mode, holder.state),
        (Mode::Exclusive, HoldState::Live)
    );
    assert_eq!((&holder.value, &holder.note), (&None, &None));
    assert!(
        holder
            .process
            .as_ref()
            .is_none_or(|process| *process == Process::current()),
        "{holder:?}"
    );
    assert!(
        holder.fence.is_none_or(|fence| fence == guard.fence()),
        "{holder:?}"
    );
    let passed = start.elapsed() + slack;
    assert!(
        holder
            .age
            .is_none_or(|age| (MOMENT / 2..passed).contains(&age)),
        "{holder:?}"
    );
    let lease_left = lease.saturating_sub(passed)..lease + slack;
    assert!(
        holder
            .lease_left
            .is_none_or(|left| lease_left.contains(&left)),
        "{holder:?}"
    );
}

async fn a_note_comes_back_unchanged(s: Scene) {
    for note in [
        "request 42",
        " a\0|:;,='\"\\%41\n\u{1f512} ",
        &"\u{e9}".repeat(128),
    ] {
        let guard = granted(s.a.mutex(&s.key).note(note).lock()).await;
        let holders = s.b.holders(&s.key).await.unwrap();
        assert_eq!(
            (holders[0].note.as_deref(), &holders[0].value),
            (Some(note), &None)
        );
        guard.unlock().await.unwrap();
    }
}

async fn waiters_are_counted(s: Scene) {
    let holder = granted(s.a.mutex(&s.key).lock()).await;
    let waiters = [&s.b, &s.c].map(|client| waiter(client.mutex(&s.key).lock()));
    eventually("one holds and two wait", || async {
        let info = s.a.inspect(&s.key).await.unwrap();
        (info.holders.len() == 1 && info.waiters == 2)
            .then_some(())
            .ok_or(info)
    })
    .await;
    assert_eq!(listed(&s, &s.prefix).await, std::slice::from_ref(&s.key));
    for waiter in waiters {
        waiter.abort().await;
    }
    drop(holder);
}

async fn a_prefix_is_not_a_pattern(s: Scene) {
    let stems = [
        "a",
        "A",
        "*",
        "?",
        "[a]",
        "%",
        "_",
        "\\",
        "/",
        "\u{e9}",
        "\u{10ffff}",
    ];
    let keys = stems.map(|stem| s.named(format!("{stem}:1")));
    let _guard = granted(s.a.mutex_all(&keys).lock()).await;
    for (stem, key) in stems.iter().zip(&keys) {
        assert_eq!(
            listed(&s, &format!("{}{stem}", s.prefix)).await,
            std::slice::from_ref(key)
        );
    }
    assert!(listed(&s, &s.key).await.is_empty());
    assert!(listed(&s, "").await.contains(&keys[0]));
}

async fn a_healthy_store_passes_ping_and_check(s: Scene) {
    soon(s.a.ping()).await.unwrap();
    assert!(
        !soon(s.a.check()).await.unwrap().is_empty(),
        "the check says nothing of the store"
    );
}

async fn a_long_listing_is_complete(s: Scene) {
    let count = s.suite.many_keys.min(crate::MAX_KEYS);
    let keys: Vec<_> = (0..count)
        .map(|index| format!("{}{index:04}", s.prefix))
        .collect();
    let calls: Vec<_> = keys
        .iter()
        .map(|key| waiter(s.a.mutex(key).lock()))
        .collect();
    let guards = join_all(calls).await;
    assert_eq!(listed(&s, &s.prefix).await, keys);
    drop(guards);
    eventually("no key is listed", || async {
        let left = listed(&s, &s.prefix).await;
        left.is_empty().then_some(()).ok_or(left.len())
    })
    .await;
}
