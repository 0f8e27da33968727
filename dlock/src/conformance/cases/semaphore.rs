//! At most so many holders.

use tokio::time::sleep;

use super::{ROOM, SEMAPHORE};
use crate::conformance::scene::{MOMENT, Room, Scene, granted, join_all, soon, spawn, waiter};
use crate::{Error, Mode};

cases![semaphore:
    each_permit_has_a_lease_of_its_own [SEMAPHORE],
    any_release_admits_one_waiter [SEMAPHORE],
    callers_must_agree_on_the_number [SEMAPHORE],
    permits_and_a_mutex_exclude_each_other [SEMAPHORE],
    contenders_never_exceed_the_permits [SEMAPHORE, ROOM],
];

async fn each_permit_has_a_lease_of_its_own(s: Scene) {
    let [a, b, c] = s
        .clients()
        .map(|client| client.semaphore(&s.key, 2).lease(s.lease));
    let renewed = granted(a.acquire()).await;
    let fixed = granted(b.clone().renew(false).acquire()).await;
    let _heir = granted(c.acquire()).await;
    assert!(!fixed.is_held(), "three holders of two permits");
    sleep(s.lease / 2).await;
    renewed.check().unwrap();
    assert!(b.try_acquire().await.unwrap().is_none());
}

async fn any_release_admits_one_waiter(s: Scene) {
    let [a, b, c] = s.clients().map(|client| client.semaphore(&s.key, 3));
    let mut permits = Vec::new();
    for semaphore in [&a, &a, &b] {
        permits.push(
            semaphore
                .try_acquire()
                .await
                .unwrap()
                .expect("a permit is free"),
        );
    }
    let modes: Vec<_> =
        s.c.holders(&s.key)
            .await
            .unwrap()
            .iter()
            .map(|holder| holder.mode)
            .collect();
    assert_eq!(modes, [Mode::Counted { permits: 3 }; 3]);

    // The oldest, the middle and the newest holder each leave once.
    for leaver in 0..3 {
        let next = waiter(c.acquire());
        sleep(MOMENT).await;
        assert!(!next.is_finished(), "four holders of three permits");
        permits.remove(leaver).unlock().await.unwrap();
        permits.push(next.join().await);
        assert!(b.try_acquire().await.unwrap().is_none());
    }
}

async fn callers_must_agree_on_the_number(s: Scene) {
    let permit = granted(s.a.semaphore(&s.key, 17).acquire()).await;
    for client in [&s.a, &s.b] {
        let result = soon(client.semaphore(&s.key, 23).acquire()).await;
        let Err(Error::Config { message, .. }) = result else {
            panic!("expected Config, got {result:?}");
        };
        assert!(
            message.contains("17") && message.contains("23"),
            "{message}"
        );
    }
    permit.unlock().await.unwrap();
    s.vacated(&s.key).await;
    drop(granted(s.b.semaphore(&s.key, 23).acquire()).await);

    let none = soon(s.a.semaphore(s.named("none"), 0).acquire()).await;
    assert!(matches!(none, Err(Error::Config { .. })), "{none:?}");
}

async fn permits_and_a_mutex_exclude_each_other(s: Scene) {
    let mutex = granted(s.a.mutex(&s.key).lock()).await;
    assert!(
        s.b.semaphore(&s.key, 2)
            .try_acquire()
            .await
            .unwrap()
            .is_none()
    );
    drop(mutex);
    let _permit = granted(s.b.semaphore(&s.key, 2).acquire()).await;
    s.assert_taken(&s.key).await;
}

async fn contenders_never_exceed_the_permits(s: Scene) {
    let room = Room::default();
    let tasks = (0..9).map(|task| {
        let (semaphore, room) = (s.clients()[task % 3].semaphore(&s.key, 2), room.clone());
        spawn(async move {
            for _ in 0..4 {
                let _permit = granted(semaphore.acquire()).await;
                room.visit(2).await;
            }
        })
    });
    join_all(tasks.collect::<Vec<_>>()).await;
}
