//! A job that runs until it has succeeded, and whose result every caller gets.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::{LINK, ONCE};
use crate::conformance::Fault;
use crate::conformance::scene::{MOMENT, Scene, assert_lasted, granted, join_all, soon, spawn};
use crate::{Client, Error, Guard, HoldState, OnLost, Once};

cases![once:
    every_caller_gets_the_result_of_one_run [ONCE],
    a_failure_is_not_kept_and_a_waiter_takes_over [ONCE],
    a_runner_that_lost_its_key_keeps_nothing [ONCE],
    a_result_whose_reply_is_lost_is_kept_and_returned [ONCE, LINK],
    a_result_keeps_its_key_taken_and_is_never_shown [ONCE],
    a_result_expires [ONCE],
    the_largest_result_comes_back_unchanged [ONCE],
    forgetting_spares_a_runner [ONCE],
];

/// Longer than the suite waits for anything, so each case must forget its result.
const LONG: Duration = Duration::from_secs(50);

fn job(s: &Scene, client: &Client) -> Once {
    Once::new(&s.key).client(client).keep(LONG)
}

async fn give(once: &Once, result: &str) -> String {
    let call = once.run(async |_| Ok::<_, Error>(result.to_owned()));
    soon(call).await.unwrap()
}

async fn forbidden(_: Guard) -> Result<String, Error> {
    panic!("the job ran again")
}

/// Every client must get `expected`, by a call and by a read.
async fn assert_kept_and_forget(s: &Scene, expected: &str) {
    for client in s.clients() {
        let (called, read) = (
            soon(job(s, client).run(forbidden)).await,
            job(s, client).get::<String>().await,
        );
        assert!(called.unwrap() == expected, "a call got another result");
        assert!(
            read.unwrap().as_deref() == Some(expected),
            "a read got another result"
        );
    }
    assert!(job(s, &s.c).forget().await.unwrap());
    assert_eq!(job(s, &s.a).get::<String>().await.unwrap(), None);
}

async fn every_caller_gets_the_result_of_one_run(s: Scene) {
    let runs = Arc::new(AtomicUsize::new(0));
    let callers = (0..9).map(|caller| {
        let runs = Arc::clone(&runs);
        spawn(job(&s, s.clients()[caller % 3]).run(async move |_| {
            runs.fetch_add(1, SeqCst);
            sleep(MOMENT).await;
            Ok::<_, Error>(format!("made by {caller}"))
        }))
    });
    let results = soon(join_all(callers.collect::<Vec<_>>())).await;
    let results: Vec<_> = results.into_iter().map(Result::unwrap).collect();
    assert!(results.iter().all(|it| *it == results[0]), "{results:?}");
    assert_eq!(runs.load(SeqCst), 1);
    assert_kept_and_forget(&s, &results[0]).await;
}

async fn a_failure_is_not_kept_and_a_waiter_takes_over(s: Scene) {
    let mut heir = None;
    let first = job(&s, &s.a).run(async |_| {
        assert_eq!(job(&s, &s.b).try_run(forbidden).await.unwrap(), None);
        let second = job(&s, &s.b);
        heir = Some(spawn(async move { give(&second, "second").await }));
        s.let_queue(&s.key, 1).await;
        Err::<String, _>(Error::config(None, "the body's own"))
    });
    assert_eq!(soon(first).await.unwrap_err().to_string(), "the body's own");
    assert_eq!(heir.expect("the body ran").join().await, "second");
    assert_kept_and_forget(&s, "second").await;
}

async fn a_runner_that_lost_its_key_keeps_nothing(s: Scene) {
    let stale = job(&s, &s.a).on_lost(OnLost::Finish).run(async |_| {
        s.snatch(&s.key).await;
        assert_eq!(give(&job(&s, &s.b), "successor").await, "successor");
        Ok::<_, Error>("stale".to_owned())
    });
    let result = soon(stale).await;
    assert!(result.as_ref().is_err_and(Error::is_lost), "{result:?}");
    assert_kept_and_forget(&s, "successor").await;
}

async fn a_result_whose_reply_is_lost_is_kept_and_returned(s: Scene) {
    let (client, link) = s.link().await;
    let (ending, has_ended) = oneshot::channel();
    let silenced = Arc::clone(&link);
    let call = spawn(job(&s, &client).run(async move |_| {
        silenced.inflict(Fault::SilenceReplies);
        let _ = ending.send(());
        Ok::<_, Error>("first".to_owned())
    }));
    soon(has_ended).await.expect("the body runs");
    sleep(MOMENT).await;
    assert!(
        !call.is_finished(),
        "the result was returned before the store had it"
    );
    link.inflict(Fault::Refuse);
    link.heal();
    assert_eq!(soon(call.join()).await.unwrap(), "first");
    assert_kept_and_forget(&s, "first").await;
}

async fn a_result_keeps_its_key_taken_and_is_never_shown(s: Scene) {
    let client = s.suite.store.client();
    give(&job(&s, &client).fingerprint("one request"), "a secret").await;
    soon(client.close()).await;
    s.assert_taken(&s.key).await;

    let (shown, listed) = (
        s.b.inspect(&s.key).await.unwrap(),
        s.b.list(&s.key).collect().await.unwrap(),
    );
    let states: Vec<_> = shown.holders.iter().map(|holder| holder.state).collect();
    assert_eq!(states, [HoldState::Done]);
    assert!(!format!("{shown:?} {listed:?}").contains("secret"));

    let other = soon(job(&s, &s.b).fingerprint("another").run(forbidden)).await;
    assert!(
        matches!(other, Err(Error::FingerprintMismatch { .. })),
        "{other:?}"
    );
    assert_kept_and_forget(&s, "a secret").await;
}

async fn a_result_expires(s: Scene) {
    let start = Instant::now();
    give(&job(&s, &s.a).keep(s.lease), "old").await;
    drop(granted(s.b.mutex(&s.key).lock()).await);
    assert_lasted(start, s.lease);
    assert_eq!(give(&job(&s, &s.a), "new").await, "new");
    assert_kept_and_forget(&s, "new").await;
}

async fn the_largest_result_comes_back_unchanged(s: Scene) {
    let awkward = " a\0|:;,='\"\\%41\n\u{1f512} ";
    let limit = s.a.registry().unwrap().profile().max_result_bytes;
    let result = awkward.to_owned() + &"\u{e9}".repeat(limit / 2 - 32);
    assert!(give(&job(&s, &s.a), &result).await == result);
    assert_kept_and_forget(&s, &result).await;
}

async fn forgetting_spares_a_runner(s: Scene) {
    let call = job(&s, &s.a).run(async |_| {
        assert!(!job(&s, &s.b).forget().await?);
        s.assert_taken(&s.key).await;
        Ok::<_, Error>("kept".to_owned())
    });
    soon(call).await.unwrap();
    assert_kept_and_forget(&s, "kept").await;
}
