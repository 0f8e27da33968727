//! Handing a hold to another process.

use tokio::time::{Instant, sleep};

use super::{HAND_OVER, LINK};
use crate::conformance::Fault;
use crate::conformance::scene::{
    MOMENT, Scene, assert_lasted, granted, join_all, soon, spawn, waiter,
};
use crate::{Error, Guard};

cases![tokens:
    no_waiter_gets_in_between_and_the_heir_renews [HAND_OVER],
    a_token_works_once [HAND_OVER],
    a_token_lapses_with_its_lease [HAND_OVER],
    a_resumption_whose_reply_is_lost_is_one_hold [HAND_OVER, LINK],
];

#[track_caller]
fn assert_spent(result: Result<Guard, Error>) {
    assert!(result.as_ref().is_err_and(Error::is_lost), "{result:?}");
}

async fn no_waiter_gets_in_between_and_the_heir_renews(s: Scene) {
    let client = s.suite.store.client();
    let first = granted(client.mutex(&s.key).lease(s.lease * 2).lock()).await;
    let fence = first.fence();
    let next = waiter(s.b.mutex(&s.key).lock());
    s.let_queue(&s.key, 1).await;
    let token = soon(first.into_token()).await.unwrap();
    soon(client.close()).await;

    let heir = granted(s.a.resume(&token)).await;
    assert!(heir.key() == s.key && heir.fence() > fence);
    sleep(s.lease * 2 + MOMENT).await;
    assert!(!next.is_finished(), "a waiter got in");
    let fence = heir.fence();
    heir.unlock().await.unwrap();
    assert!(next.join().await.fence() > fence);
}

async fn a_token_works_once(s: Scene) {
    let guard = granted(s.a.mutex(&s.key).lock()).await;
    let token = soon(guard.into_token()).await.unwrap();
    let racers = s.clients().map(|client| {
        let (client, token) = (client.clone(), token.clone());
        spawn(async move { soon(client.resume(&token)).await })
    });
    let (won, lost): (Vec<_>, Vec<_>) = join_all(racers).await.into_iter().partition(Result::is_ok);
    assert_eq!(won.len(), 1, "{won:?} {lost:?}");
    lost.into_iter().for_each(assert_spent);
    s.assert_taken(&s.key).await;

    drop(won);
    s.vacated(&s.key).await;
    assert_spent(soon(s.b.resume(&token)).await);
}

async fn a_token_lapses_with_its_lease(s: Scene) {
    let guard = granted(s.a.mutex(&s.key).lease(s.lease).lock()).await;
    let start = Instant::now();
    let token = soon(guard.into_token()).await.unwrap();
    let next = granted(s.b.mutex(&s.key).lock()).await;
    assert_lasted(start, s.lease);
    assert_spent(soon(s.c.resume(&token)).await);
    next.unlock().await.unwrap();
}

async fn a_resumption_whose_reply_is_lost_is_one_hold(s: Scene) {
    let (client, link) = s.link().await;
    let guard = granted(s.a.mutex(&s.key).lock()).await;
    let token = soon(guard.into_token()).await.unwrap();
    link.inflict(Fault::SilenceReplies);
    let call = waiter(async move { client.resume(&token).await });
    sleep(MOMENT).await;
    link.inflict(Fault::Cut);
    link.heal();
    let heir = call.join().await;
    assert_eq!(s.c.holders(&s.key).await.unwrap().len(), 1);
    heir.unlock().await.unwrap();
}
