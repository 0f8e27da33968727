//! Keys are opaque, and nothing is kept for those that are no longer used.

use std::time::Duration;

use tokio::time::timeout;

use super::ROOM;
use crate::MAX_KEY_BYTES;
use crate::conformance::scene::{Scene, assert_timed_out, granted, join_all, spawn};

cases![keys:
    different_bytes_are_different_locks [ROOM],
    the_longest_keys_differ_in_their_last_byte,
    a_key_may_be_nothing_but_punctuation,
    many_contended_keys_leave_nothing [ROOM],
];

/// Children come before their parents, so that a store that takes keys for paths finds the parent busy.
const LOOK_ALIKES: &[&str] = &[
    "a/b",
    "a/",
    "a//b",
    "a/../a",
    "a/.",
    "a",
    "A",
    "a ",
    " a",
    "a\0",
    "a\0b",
    "a\n",
    "a\t",
    "a:",
    "a:b",
    "a%2Fb",
    "a%2fb",
    "a%",
    "a_",
    "a*",
    "a?",
    "[a]",
    "a\\",
    "a\\\\",
    "{a}b",
    "{a}",
    "}{",
    "{}",
    "a'; --",
    "\"a\"",
    "$1",
    "\u{e9}",
    "e\u{301}",
    "e",
    "\u{df}",
    "ss",
    "\u{1f512}",
    "\u{1f513}",
    "\u{e000}",
    "\u{ffff}",
    "\u{7f}",
    "1",
    "01",
    "1.0",
];

/// Holds all of `keys` at once, then frees each while the rest stay held.
async fn assert_separate(s: &Scene, keys: &[String]) {
    let mut guards = Vec::new();
    for key in keys {
        let guard = s.a.mutex(key).try_lock().await.unwrap();
        guards.push(guard.unwrap_or_else(|| panic!("{key:?} is the same lock as an earlier key")));
    }
    let listed = s.b.list(&s.prefix).collect().await.unwrap();
    let mut own: Vec<_> = keys
        .iter()
        .filter(|key| key.starts_with(&s.prefix))
        .collect();
    own.sort();
    assert_eq!(listed.iter().map(|lock| &lock.key).collect::<Vec<_>>(), own);

    for (key, guard) in keys.iter().zip(guards) {
        s.assert_taken(key).await;
        guard.unlock().await.unwrap();
    }
}

async fn different_bytes_are_different_locks(s: Scene) {
    let keys: Vec<_> = LOOK_ALIKES.iter().map(|name| s.named(name)).collect();
    assert_separate(&s, &keys).await;
}

async fn the_longest_keys_differ_in_their_last_byte(s: Scene) {
    // Slashes and accents grow the most where a store escapes them.
    let room = MAX_KEY_BYTES - s.prefix.len() - 1;
    let stem = "\u{e9}".repeat(room / 4) + &"/".repeat(room - room / 4 * 2);
    assert_separate(&s, &["a", "b"].map(|last| s.named(format!("{stem}{last}")))).await;
}

/// The only keys outside a case's prefix: what they test is how a key starts.
async fn a_key_may_be_nothing_but_punctuation(s: Scene) {
    let keys = [".", "..", "/", "../..", "\0", " ", "}{", "{}", "*", "%"];
    assert_separate(&s, &keys.map(String::from)).await;
}

async fn many_contended_keys_leave_nothing(s: Scene) {
    let keys: Vec<_> = (0..s.suite.many_keys).map(|index| s.named(index)).collect();
    // Each round waits out a few timers, so more keys make the rounds wider.
    for keys in keys.chunks((keys.len() / 50).max(25)) {
        let tasks = keys.iter().enumerate().map(|(index, key)| {
            let (holder, rival) = (s.a.mutex(key), s.b.mutex(key));
            spawn(async move {
                let guard = granted(holder.lock()).await;
                let brief = Duration::from_millis(fastrand::u64(1..10));
                match index % 3 {
                    0 => assert_timed_out(rival.wait(brief).lock().await.unwrap_err()),
                    1 => assert!(timeout(brief, rival.lock()).await.is_err()),
                    _ => drop(tokio::join!(granted(rival.lock()), async {
                        tokio::time::sleep(brief).await;
                        drop(guard);
                    })),
                }
            })
        });
        join_all(tasks.collect::<Vec<_>>()).await;
    }
}
