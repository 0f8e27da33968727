use std::time::Duration;

use dlock::sql::{Error, Fences};
use dlock::{Client, Guard};
use sqlx::Any;

use crate::database::{Db, OPENING_BALANCE, set_balance};

/// Writes first, so that a refusal has something to undo.
pub async fn write(
    db: &Db,
    fences: &Fences<Any>,
    guard: &Guard,
    balance: i64,
) -> Result<(), Error> {
    let mut tx = db.begin().await;
    set_balance(&mut tx, 0, balance).await;
    Ok(fences.check(tx, guard).await?.commit().await?)
}

/// Two clients of one store, as two processes would be.
async fn rivals(url: &str) -> (Client, Client) {
    (
        Client::connect(url).await.unwrap(),
        Client::connect(url).await.unwrap(),
    )
}

pub async fn a_stale_holders_write_is_refused(db: Db) {
    let fences = Fences::open(&db.pool).await.unwrap();
    let (first, second) = rivals(&db.url).await;
    let stalling = first.mutex("k").lease(Duration::from_secs(2)).renew(false);
    let stale = stalling.lock().await.unwrap();
    let current = second.mutex("k").wait_forever().lock().await.unwrap();
    write(&db, &fences, &current, 1).await.unwrap();

    match write(&db, &fences, &stale, 2).await {
        Err(Error::StaleFence { key, fence, latest }) => {
            assert_eq!(
                (&*key, fence, latest),
                ("k", stale.fence(), current.fence())
            );
        }
        other => panic!("{other:?}"),
    }
    assert_eq!(db.balance(0).await, 1);
    write(&db, &fences, &current, 3).await.unwrap();
    assert_eq!(db.balance(0).await, 3);
}

/// The stale guard believes that it holds its keys, as after a store has lost its data.
pub async fn one_stale_key_refuses_a_multi_lock(db: Db) {
    let fences = Fences::open(&db.pool).await.unwrap();
    let (first, second) = rivals("memory://").await;
    let stale = first.mutex_all(["b", "a", "B"]).lock().await.unwrap();
    write(&db, &fences, &stale, 1).await.unwrap();
    assert_eq!(db.number("SELECT count(*) FROM dlock_fences").await, 3);

    let current = loop {
        let guard = second.mutex("b").lock().await.unwrap();
        if Some(guard.fence()) > stale.fence_of("b") {
            break guard;
        }
    };
    write(&db, &fences, &current, 2).await.unwrap();
    assert!(stale.is_held());
    let error = write(&db, &fences, &stale, 3).await.unwrap_err();
    assert!(
        matches!(&error, Error::StaleFence { key, .. } if key == "b"),
        "{error}"
    );
    assert_eq!(db.balance(0).await, 2);
}

/// This is what makes purging safe.
pub async fn a_lost_guard_is_refused_with_no_row_to_say_so(db: Db) {
    let fences = Fences::open(&db.pool).await.unwrap();
    let client = Client::connect("memory://").await.unwrap();
    let guard = client.mutex("k").lock().await.unwrap();
    client.force_unlock("k").await.unwrap();
    guard.lost().await;

    let error = write(&db, &fences, &guard, 1).await.unwrap_err();
    assert!(
        matches!(&error, Error::Lock(error) if error.is_lost()),
        "{error}"
    );
    assert_eq!(db.balance(0).await, OPENING_BALANCE);
    assert_eq!(db.number("SELECT count(*) FROM dlock_fences").await, 0);
}
