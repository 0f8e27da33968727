use std::time::{Duration, Instant};

use dlock::sql::{Error, Pessimistic, TryLock};
use dlock_tests::servers::sql::Engine;
use futures_util::future::join_all;
use sqlx::{Any, AnyConnection, Connection};
use tokio::time::{sleep, timeout};

use crate::database::{Db, OPENING_BALANCE, Tx, balance, number, pool, run, set_balance};

const MOMENT: Duration = Duration::from_millis(200);

pub async fn hold(db: &Db, locks: &Pessimistic<Any>, key: &str) -> Tx {
    let mut tx = db.begin().await;
    locks.lock(&mut tx, key).await.unwrap();
    tx
}

pub async fn is_free(db: &Db, locks: &Pessimistic<Any>, key: &str) -> bool {
    let mut tx = db.begin().await;
    let outcome = locks.try_lock(&mut tx, key).await.unwrap();
    tx.rollback().await.unwrap();
    outcome == TryLock::Taken
}

/// Gives the session a time-out of the kind that locking could disturb, and returns a query for it.
async fn set_own_timeout(db: &Db, connection: &mut AnyConnection) -> &'static str {
    let (set, get) = match db.engine {
        Engine::Sqlite => ("PRAGMA busy_timeout = 77777", "PRAGMA busy_timeout"),
        Engine::MySql => (
            "SET innodb_lock_wait_timeout = 77777",
            "SELECT CAST(@@innodb_lock_wait_timeout AS SIGNED)",
        ),
        _ => (
            "SET lock_timeout = 77777",
            "SELECT setting::bigint FROM pg_settings WHERE name = 'lock_timeout'",
        ),
    };
    run(connection, set).await;
    get
}

pub async fn commit_rollback_drop_and_disconnection_release(db: Db) {
    let locks = db.locks().await;
    for ending in ["commit", "rollback", "drop", "disconnection"] {
        let mut connection = AnyConnection::connect(&db.url).await.unwrap();
        let mut tx = connection.begin().await.unwrap();
        locks.lock(&mut tx, "k").await.unwrap();
        assert_eq!(locks.try_lock(&mut tx, "k").await.unwrap(), TryLock::Taken);
        assert!(!is_free(&db, &locks, "k").await, "{ending}");
        match ending {
            "commit" => tx.commit().await.unwrap(),
            "rollback" => tx.rollback().await.unwrap(),
            "drop" => {
                drop(tx);
                connection.ping().await.unwrap();
            }
            _ => {
                std::mem::forget(tx);
                drop(connection);
                hold(&db, &locks, "k").await.commit().await.unwrap();
            }
        }
        assert!(is_free(&db, &locks, "k").await, "{ending}");
    }
}

pub async fn a_loser_keeps_its_transaction_and_settings(db: Db) {
    let locks = db.locks().await;
    let holder = hold(&db, &locks, "k").await;
    let mut loser = db.begin().await;
    let own_timeout = set_own_timeout(&db, &mut loser).await;
    // On SQLite nobody else can write meanwhile.
    let writes_early = db.engine != Engine::Sqlite;
    if writes_early {
        set_balance(&mut loser, 0, 1).await;
    }

    assert_eq!(
        locks.try_lock(&mut loser, "k").await.unwrap(),
        TryLock::Busy
    );
    let start = Instant::now();
    let impatient = locks.clone().wait(MOMENT);
    let error = impatient.lock(&mut loser, "k").await.unwrap_err();
    assert!((MOMENT..Duration::from_secs(25)).contains(&start.elapsed()));
    assert!(error.is_busy(), "{error}");
    assert_eq!(error.to_string(), r#"lock "k" is held by someone else"#);
    assert_eq!(number(&mut loser, own_timeout).await, 77777);

    let release = async {
        sleep(MOMENT).await;
        holder.rollback().await.unwrap();
    };
    tokio::join!(locks.lock(&mut loser, "k"), release)
        .0
        .unwrap();
    assert_eq!(number(&mut loser, own_timeout).await, 77777);
    set_balance(&mut loser, 1, 2).await;
    assert_eq!(
        db.balance(1).await,
        OPENING_BALANCE,
        "the transaction has ended"
    );
    loser.commit().await.unwrap();
    assert_eq!(db.balance(0).await == 1, writes_early);
    assert_eq!(db.balance(1).await, 2);
}

pub async fn a_waiter_sees_the_last_holders_writes(db: Db) {
    let locks = db.locks().await.wait_forever();
    let mut holder = hold(&db, &locks, "k").await;
    let write = async {
        // Longer than one slice of a wait.
        sleep(Duration::from_millis(2300)).await;
        set_balance(&mut holder, 0, 7).await;
        holder.commit().await.unwrap();
    };
    let read = async { balance(&mut *hold(&db, &locks, "k").await, 0).await };
    assert_eq!(tokio::join!(write, read).1, 7);
}

/// The shape in which InnoDB deadlocks the waiters for a row that the holder itself inserted.
pub async fn waiters_survive_the_rollback_of_a_keys_first_holder(db: Db) {
    let locks = db.locks().await;
    let first = hold(&db, &locks, "k").await;
    let give_up = async {
        sleep(MOMENT).await;
        first.rollback().await.unwrap();
    };
    let increment = || async {
        let mut tx = hold(&db, &locks, "k").await;
        let before = balance(&mut tx, 0).await;
        set_balance(&mut tx, 0, before + 1).await;
        tx.commit().await.unwrap();
    };
    tokio::join!(give_up, join_all((0..5).map(|_| increment())));
    assert_eq!(db.balance(0).await, OPENING_BALANCE + 5);
}

pub async fn tries_on_a_fresh_key_have_one_winner(db: Db) {
    let locks = db.locks().await;
    for round in 0..10 {
        let try_lock = || async {
            let mut tx = db.begin().await;
            let outcome = locks.try_lock(&mut tx, round.to_string()).await;
            (tx, outcome.unwrap())
        };
        let tries = join_all((0..6).map(|_| try_lock())).await;
        let winners = tries.iter().filter(|(_, tried)| *tried == TryLock::Taken);
        assert_eq!(winners.count(), 1);
        for (tx, _) in tries {
            tx.rollback().await.unwrap();
        }
    }
}

pub async fn an_old_snapshot_never_passes_for_current(db: Db) {
    let locks = db.locks().await;
    // The first round's key is new, and the second's has been held before.
    for written in [1, 2] {
        let mut early = db.begin().await;
        balance(&mut early, 0).await;
        let mut holder = hold(&db, &locks, "k").await;
        set_balance(&mut holder, 0, written).await;
        holder.commit().await.unwrap();

        match (db.engine, locks.lock(&mut early, "k").await) {
            (Engine::Postgres, Ok(())) => assert_eq!(balance(&mut early, 0).await, written),
            (Engine::MySql | Engine::Sqlite, Err(Error::StaleSnapshot { key })) => {
                assert_eq!(key, "k");
            }
            other => panic!("{other:?}"),
        }
        early.rollback().await.unwrap();
    }

    let mut undisturbed = db.begin().await;
    balance(&mut undisturbed, 0).await;
    locks.lock(&mut undisturbed, "k").await.unwrap();
}

pub async fn a_cancelled_wait_leaves_the_connection_as_it_was(db: Db) {
    let locks = db.locks().await.wait_forever();
    let holder = hold(&db, &locks, "k").await;
    let pool = pool(&db.url, 1).await;
    let own_timeout = set_own_timeout(&db, &mut pool.acquire().await.unwrap()).await;

    let mut tx = pool.begin().await.unwrap();
    let wait = timeout(Duration::from_secs(1), locks.lock(&mut tx, "k"));
    wait.await.unwrap_err();
    drop(tx);

    // The pool gets its one connection back while the key is still held, or makes a new one.
    let mut tx = pool.begin().await.unwrap();
    let kept = number(&mut tx, own_timeout).await;
    let fresh = number(&mut *db.begin().await, own_timeout).await;
    assert!(
        kept == 77777 || (kept == fresh && db.engine != Engine::Sqlite),
        "{kept}"
    );
    holder.commit().await.unwrap();
    assert!(is_free(&db, &locks, "k").await);
}

pub async fn locking_commits_nothing_and_needs_one_connection(db: Db) {
    let pool = pool(&db.url, 1).await;
    let locks = Pessimistic::open(&pool).await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    set_balance(&mut tx, 0, 1).await;
    locks.lock_all(&mut tx, ["b", "a", "b"]).await.unwrap();
    tx.rollback().await.unwrap();
    assert_eq!(db.balance(0).await, OPENING_BALANCE);
}

pub async fn bad_keys_are_refused(db: Db) {
    let locks = db.locks().await;
    let mut tx = db.begin().await;
    let too_long = vec!["k".repeat(dlock::MAX_KEY_BYTES + 1)];
    let too_many = (0..=dlock::MAX_KEYS).map(|n| n.to_string()).collect();
    for keys in [vec![], vec![String::new()], too_long, too_many] {
        let error = locks.try_lock_all(&mut tx, keys).await.unwrap_err();
        assert!(
            matches!(error, Error::Lock(dlock::Error::InvalidKey { .. })),
            "{error}"
        );
    }
}
