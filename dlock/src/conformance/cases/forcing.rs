//! Taking a key from its holders, who must have stopped before anyone else starts.

use tokio::time::sleep;

use super::{LINK, READERS, SEMAPHORE};
use crate::LossReason;
use crate::backend::ForceUnlock;
use crate::conformance::Fault;
use crate::conformance::scene::{MOMENT, Scene, eventually, granted, soon, spawn, waiter};

cases![forcing:
    a_holder_that_is_cut_off_stops_before_its_successor_starts [LINK],
    it_tells_the_holder_and_admits_the_waiter,
    the_old_holder_hands_nothing_on,
    it_removes_every_reader [READERS],
    it_can_name_one_holder [SEMAPHORE],
];

async fn a_holder_that_is_cut_off_stops_before_its_successor_starts(s: Scene) {
    let (client, link) = s.link().await;
    let holder = granted(client.mutex(&s.key).lease(s.lease * 3).lock()).await;
    let next = waiter(s.b.mutex(&s.key).lock());
    s.let_queue(&s.key, 1).await;
    soon(holder.confirmed()).await.unwrap();
    link.inflict(Fault::Silence);

    let (operator, key) = (s.c.clone(), s.key.clone());
    let forced = spawn(async move { operator.force_unlock(key).await });
    let _next = next.join().await;
    assert!(holder.confirmed_for().is_zero(), "two holders at once");
    assert!(soon(forced.join()).await.unwrap());
    link.heal();
    assert!(soon(holder.confirmed()).await.unwrap_err().is_lost());
}

async fn it_tells_the_holder_and_admits_the_waiter(s: Scene) {
    assert!(!s.c.force_unlock(&s.key).await.unwrap());
    // Long enough that a renewal finds the loss before the lease would run out.
    let holder = granted(s.a.mutex(&s.key).lease(s.lease * 3).lock()).await;
    let next = waiter(s.b.mutex(&s.key).lock());
    s.let_queue(&s.key, 1).await;
    assert!(s.c.force_unlock(&s.key).await.unwrap());
    assert!(
        holder.confirmed_for().is_zero(),
        "the call returned while the holder could still run"
    );
    let next = next.join().await;
    assert_eq!(soon(holder.lost()).await, LossReason::Removed);
    assert!(next.fence() > holder.fence());
    next.unlock().await.unwrap();
}

async fn the_old_holder_hands_nothing_on(s: Scene) {
    let holder = granted(s.a.mutex(&s.key).lease(s.lease * 3).lock()).await;
    let rival = waiter(s.b.mutex(&s.key).lock());
    s.let_queue(&s.key, 1).await;
    let local = waiter(s.a.mutex(&s.key).lock());
    assert!(s.c.force_unlock(&s.key).await.unwrap());
    eventually("a waiter has the key", || async {
        (rival.is_finished() || local.is_finished())
            .then_some(())
            .ok_or("neither has")
    })
    .await;

    drop(holder);
    sleep(MOMENT).await;
    let (first, second) = match rival.is_finished() {
        true => (rival, local),
        false => (local, rival),
    };
    assert!(!second.is_finished(), "two holders at once");
    let fence = first.join().await.fence();
    assert!(second.join().await.fence() > fence);
}

async fn it_removes_every_reader(s: Scene) {
    let first = granted(s.a.rwlock(&s.key).lease(s.lease).read()).await;
    let second = granted(s.b.rwlock(&s.key).lease(s.lease).read()).await;
    assert!(s.c.force_unlock(&s.key).await.unwrap());
    s.assert_free(&s.key).await;
    soon(first.lost()).await;
    soon(second.lost()).await;
}

async fn it_can_name_one_holder(s: Scene) {
    let [a, b, c] = s
        .clients()
        .map(|client| client.semaphore(&s.key, 2).lease(s.lease * 3));
    let stuck = granted(a.note("stuck").acquire()).await;
    let sound = granted(b.clone().note("sound").acquire()).await;
    let mut holders = s.c.holders(&s.key).await.unwrap();
    holders.retain(|holder| holder.note.as_deref() == Some("stuck"));
    let id = holders[0].id.as_deref().expect("a holder has an id");

    let force = |id| {
        s.c.force_unlock_with(&s.key, ForceUnlock::default().holder(id))
    };
    assert!(!force("nobody").await.unwrap());
    assert!(force(id).await.unwrap());
    let _heir = granted(c.acquire()).await;
    assert!(
        stuck.confirmed_for().is_zero(),
        "three holders of two permits"
    );
    assert_eq!(soon(stuck.lost()).await, LossReason::Removed);
    soon(sound.confirmed()).await.unwrap();
    assert!(b.try_acquire().await.unwrap().is_none());
}
