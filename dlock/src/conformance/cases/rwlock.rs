//! Many readers or one writer.

use std::time::Duration;

use tokio::time::sleep;

use super::{READERS, ROOM};
use crate::conformance::scene::{
    MOMENT, Room, Scene, eventually, granted, join_all, soon, spawn, waiter,
};
use crate::{Error, Mode};

cases![rwlock:
    each_reader_has_a_lease_of_its_own [READERS],
    readers_share_and_the_writer_waits_for_the_last [READERS],
    a_mutex_is_the_write_side [READERS],
    a_writer_may_read [READERS],
    a_reader_may_not_write [READERS],
    a_writer_that_gives_up_lets_readers_in [READERS],
    a_writer_behind_a_local_reader_holds_back_later_readers [READERS],
    readers_that_keep_coming_starve_no_writer [READERS, ROOM],
    readers_and_writers_never_overlap [READERS, ROOM],
];

async fn each_reader_has_a_lease_of_its_own(s: Scene) {
    let renewed = granted(s.a.rwlock(&s.key).lease(s.lease).read()).await;
    let fixed = granted(s.b.rwlock(&s.key).lease(s.lease).renew(false).read()).await;
    soon(fixed.lost()).await;
    sleep(s.lease / 2).await;
    s.assert_taken(&s.key).await;
    renewed.unlock().await.unwrap();
    drop(granted(s.c.rwlock(&s.key).write()).await);
}

async fn readers_share_and_the_writer_waits_for_the_last(s: Scene) {
    let mut readers = Vec::new();
    for client in [&s.a, &s.a, &s.b] {
        readers.push(
            client
                .rwlock(&s.key)
                .try_read()
                .await
                .unwrap()
                .expect("readers share"),
        );
    }
    let holders = s.c.holders(&s.key).await.unwrap();
    assert_eq!(
        holders.iter().map(|holder| holder.mode).collect::<Vec<_>>(),
        [Mode::Shared; 3]
    );

    let writer = waiter(s.c.rwlock(&s.key).write());
    for reader in readers {
        sleep(MOMENT).await;
        assert!(!writer.is_finished(), "a writer joined a reader");
        reader.unlock().await.unwrap();
    }
    drop(writer.join().await);
}

async fn a_mutex_is_the_write_side(s: Scene) {
    let mutex = granted(s.a.mutex(&s.key).lock()).await;
    let fence = mutex.fence();
    assert!(s.b.rwlock(&s.key).try_read().await.unwrap().is_none());
    assert!(s.b.rwlock(&s.key).try_write().await.unwrap().is_none());

    let readers = [&s.a, &s.b, &s.b].map(|client| waiter(client.rwlock(&s.key).read()));
    sleep(MOMENT).await;
    assert!(
        !readers.iter().any(|reader| reader.is_finished()),
        "a reader joined a writer"
    );
    drop(mutex);
    let readers = join_all(readers).await;
    assert!(readers.iter().all(|reader| reader.fence() >= fence));
    s.assert_taken(&s.key).await;
    drop(readers);
    assert!(granted(s.c.mutex(&s.key).lock()).await.fence() > fence);
}

async fn a_writer_may_read(s: Scene) {
    let lock = s.a.rwlock(&s.key);
    let call = lock.run_write(|_| async {
        lock.run_read(|_| async { Ok::<_, Error>(()) }).await?;
        s.b.rwlock(&s.key).try_read().await
    });
    assert!(
        soon(call).await.unwrap().is_none(),
        "the inner read ended the write"
    );
}

async fn a_reader_may_not_write(s: Scene) {
    let lock = s.a.rwlock(&s.key).wait_forever();
    let reader = granted(lock.read()).await;
    let result = soon(reader.scope(async { lock.write().await }))
        .await
        .unwrap();
    assert!(
        matches!(result, Err(Error::Unsupported { .. })),
        "{result:?}"
    );
    reader.check().unwrap();
}

async fn a_writer_that_gives_up_lets_readers_in(s: Scene) {
    let _first = granted(s.a.rwlock(&s.key).read()).await;
    let writer = waiter(s.b.rwlock(&s.key).write());
    s.let_queue(&s.key, 1).await;
    let second = waiter(s.c.rwlock(&s.key).read());
    sleep(MOMENT).await;
    writer.abort().await;
    drop(second.join().await);
}

async fn a_writer_behind_a_local_reader_holds_back_later_readers(s: Scene) {
    let reader = granted(s.a.rwlock(&s.key).read()).await;
    let writer = waiter(s.a.rwlock(&s.key).write());
    eventually("another process's reader is refused", || async {
        let later = s.b.rwlock(&s.key).try_read().await.unwrap();
        later.map_or(Ok(()), Err)
    })
    .await;
    drop(reader);
    drop(writer.join().await);
}

async fn readers_that_keep_coming_starve_no_writer(s: Scene) {
    // Each reader stays until the next is in or has had to wait, so the key is never free by chance.
    let lock = s.a.rwlock(&s.key);
    let mut reader = granted(lock.read()).await;
    let relay = spawn(async move {
        loop {
            let next = waiter(lock.read());
            for _ in 0..30 {
                sleep(Duration::from_millis(10)).await;
                if next.is_finished() {
                    break;
                }
            }
            drop(reader);
            reader = next.join().await;
        }
    });
    for client in [&s.b, &s.a] {
        drop(granted(client.rwlock(&s.key).write()).await);
        sleep(MOMENT / 3).await;
    }
    assert!(!relay.is_finished(), "a reader failed");
    relay.abort().await;
}

async fn readers_and_writers_never_overlap(s: Scene) {
    let (reading, writing) = (Room::default(), Room::default());
    let tasks = (0..6).map(|task| {
        let lock = s.clients()[task % 3].rwlock(&s.key);
        let (reading, writing) = (reading.clone(), writing.clone());
        spawn(async move {
            for round in 0..6 {
                if (task + round) % 4 == 0 {
                    let _guard = granted(lock.write()).await;
                    assert!(reading.is_empty(), "a writer joined a reader");
                    writing.visit(1).await;
                } else {
                    let _guard = granted(lock.read()).await;
                    assert!(writing.is_empty(), "a reader joined a writer");
                    reading.visit(usize::MAX).await;
                }
            }
        })
    });
    join_all(tasks.collect::<Vec<_>>()).await;
}
