//! Tasks that want the same keys, around a body that takes time.

use protocol::{Body, Keys, Library, Load, Store};

use super::{Row, against_redisson, names, on, one_key, reading, semaphore};
use crate::comparison::Comparison;
use crate::comparison::Target::*;

pub fn rows() -> Vec<Row> {
    let skewed = Load {
        keys: Keys::Skewed,
        key_count: 10_000,
        ..Load::fresh(64)
    };
    let transfers = Load {
        keys: Keys::Pair,
        key_count: 100,
        ..Load::fresh(32)
    };
    let mut rows = vec![
        around(Body::Pause, on(Store::DistantRedis, one_key(1)))
            .processes(8)
            .stretch(2)
            .row(
                "hot-distant",
                "one key, 1 ms body, 8 processes of 1 task",
                &[Idle(0.5), LongestWait(0.5)],
            ),
        around(Body::Pause, crowded(Store::Redis, one_key(64)))
            .processes(4)
            .stretch(2)
            .row(
                "hot-crowd",
                "one key, 1 ms body, 4 processes of 64 tasks",
                &[Idle(0.5), FairShare(0.8)],
            ),
        around(Body::Sale, crowded(Store::DistantRedis, one_key(64)))
            .processes(2)
            .row(
                "flash-sale",
                "a flash sale, 2 processes of 64 tasks",
                &[OfLocal(0.9)],
            ),
        // A waiter of rueidislock's can sleep through its key's release here, and never end.
        around(
            Body::Pause,
            Comparison::new(Store::Redis, skewed, &[Library::Recipe, Library::Redisson]),
        )
        .processes(4)
        .stretch(3)
        .row(
            "skewed",
            "10,000 skewed keys, 1 ms body, 4 processes of 64 tasks",
            &[OfLocal(0.9)],
        ),
        around(Body::Pause, against_redisson(transfers))
            .processes(2)
            .row(
                "transfers",
                "two of 100 keys, 1 ms body, 2 processes of 32 tasks",
                &[Idle(0.5)],
            ),
        around(Body::Pause, against_redisson(reading(one_key(64)))).row(
            "read-lock",
            "64 tasks reading one key, 1 ms body",
            &[Idle(0.5)],
        ),
        around(Body::Pause, against_redisson(semaphore(16))).row(
            "semaphore",
            "64 tasks sharing 16 permits, 1 ms body",
            &[Idle(0.5)],
        ),
    ];
    // On a slow store, the first tries of all tasks take much of a usual turn.
    let hot = [
        (Store::Etcd, 8, 1, 1.0),
        (Store::Zookeeper, 8, 1, 2.0),
        (Store::Kubernetes, 64, 6, 10.0),
        (Store::Minio, 64, 4, 10.0),
        (Store::Mongodb, 64, 4, 10.0),
    ];
    rows.extend(hot.map(|(store, tasks, stretch, times)| {
        let name = format!("{}-hot", names(store).0);
        let title = format!("one key, 0.1 ms body, 2 processes of {tasks} tasks");
        let comparison = on(
            store,
            Load {
                body: Body::Brief,
                ..one_key(tasks)
            },
        )
        .processes(2);
        comparison
            .stretch(stretch)
            .row(name, title, &[Speed(times)])
    }));
    rows
}

/// Turns with many waiters end slowly. The peers that are left out poll as the first does, at a higher cost.
fn crowded(store: Store, load: Load) -> Comparison {
    Comparison::new(
        store,
        load,
        &[Library::Recipe, Library::Redisson, Library::Rueidislock],
    )
}

/// The same load under local locks shows how fast any lock could be.
fn around(body: Body, mut comparison: Comparison) -> Comparison {
    comparison.load.body = body;
    comparison.beside(Some(Library::Local))
}
