//! Pessimistic locks where the databases differ.

use std::time::Duration;

use dlock::sql::{Error, Pessimistic, TryLock};
use dlock_tests::servers::sql::Engine;
use futures_util::future::join_all;
use sqlx::{AnyConnection, Connection};

use crate::database::{Db, number, pool, run};
use crate::pessimistic::{hold, is_free};

async fn different_keys_do_not_collide(engine: Engine) {
    let db = Db::for_test(engine, "").await;
    let locks = db.locks().await;
    let long = "é".repeat(511);
    let (long_a, long_b) = (format!("{long}aa"), format!("{long}ab"));
    let keys = [
        "a", "A", "a ", "á", "a\0", "a\0b", "'; --", &long_a, &long_b,
    ];
    let mut holders = Vec::new();
    for key in keys {
        let mut tx = db.begin().await;
        assert_eq!(
            locks.try_lock(&mut tx, key).await.unwrap(),
            TryLock::Taken,
            "{key:?}"
        );
        holders.push(tx);
    }
    for key in keys {
        assert!(!is_free(&db, &locks, key).await, "{key:?}");
    }

    let mut tx = db.begin().await;
    let many = (0..dlock::MAX_KEYS).map(|n| format!("a{n}"));
    assert_eq!(
        locks.try_lock_all(&mut tx, many).await.unwrap(),
        TryLock::Taken
    );
    assert!(!is_free(&db, &locks, "a999").await);
}

#[tokio::test]
#[ignore = "needs postgres"]
async fn different_keys_do_not_collide_on_postgres() {
    different_keys_do_not_collide(Engine::Postgres).await;
}

#[tokio::test]
#[ignore = "needs mysqld"]
async fn different_keys_do_not_collide_on_mysql() {
    different_keys_do_not_collide(Engine::MySql).await;
}

#[tokio::test]
#[ignore = "needs postgres"]
async fn postgres_frees_the_earlier_keys_of_a_failed_call() {
    let db = Db::for_test(Engine::Postgres, "").await;
    let locks = db.locks().await;
    let _holder = hold(&db, &locks, "c").await;
    let mut loser = hold(&db, &locks, "a").await;
    let outcome = locks.try_lock_all(&mut loser, ["a", "b", "c"]).await;
    assert_eq!(outcome.unwrap(), TryLock::Busy);
    assert!(is_free(&db, &locks, "b").await);
    assert!(
        !is_free(&db, &locks, "a").await,
        "it was held before the call"
    );
}

#[tokio::test]
#[ignore = "needs postgres"]
async fn postgres_refuses_a_snapshot_that_would_precede_the_lock() {
    let db = Db::for_test(Engine::Postgres, "").await;
    let locks = db.locks().await;
    for begin in [
        "BEGIN ISOLATION LEVEL REPEATABLE READ",
        "BEGIN ISOLATION LEVEL SERIALIZABLE",
    ] {
        let mut tx = db.pool.begin_with(begin).await.unwrap();
        let error = locks.lock(&mut tx, "k").await.unwrap_err();
        assert!(
            matches!(error, Error::Lock(dlock::Error::Unsupported { .. })),
            "{error}"
        );
        assert!(is_free(&db, &locks, "k").await);
    }
}

#[tokio::test]
#[ignore = "needs postgres"]
async fn postgres_lock_ids_are_pinned() {
    let db = Db::for_test(Engine::Postgres, "").await;
    let _holder = hold(&db, &db.locks().await, "abc").await;
    // SHA-256 of "abc" begins with these 8 bytes.
    let rival = "SELECT pg_try_advisory_xact_lock(x'ba7816bf8f01cfea'::bigint)::int::bigint";
    assert_eq!(db.number(rival).await, 0);
}

#[tokio::test]
#[ignore = "needs postgres"]
async fn postgres_reports_a_deadlock_between_separate_calls() {
    let db = Db::for_test(Engine::Postgres, "").await;
    let locks = &db.locks().await;
    let crossed = [
        (hold(&db, locks, "a").await, "b"),
        (hold(&db, locks, "b").await, "a"),
    ];
    let outcomes = join_all(crossed.map(|(mut tx, key)| async move {
        let outcome = locks.lock(&mut tx, key).await;
        assert_eq!(number(&mut tx, "SELECT count(*) FROM accounts").await, 4);
        outcome
    }));
    let errors: Vec<_> = outcomes.await.into_iter().filter_map(Result::err).collect();
    assert!(
        matches!(&errors[..], [error] if error.to_string().contains("deadlock")),
        "{errors:?}"
    );
}

#[tokio::test]
#[ignore = "needs mysqld"]
async fn mysql_locks_a_key_whose_row_vanishes_during_the_wait() {
    let db = Db::for_test(Engine::MySql, "").await;
    let locks = db.locks().await;
    let mut purger = hold(&db, &locks, "k").await;
    let purge = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        run(&mut purger, "DELETE FROM dlock_transaction_locks").await;
        purger.commit().await.unwrap();
    };
    let (holder, ()) = tokio::join!(hold(&db, &locks, "k"), purge);

    let release = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let released = std::time::Instant::now();
        holder.commit().await.unwrap();
        released
    };
    let next = async {
        let _next = hold(&db, &locks, "k").await;
        std::time::Instant::now()
    };
    let (released, taken) = tokio::join!(release, next);
    assert!(released < taken);
}

#[tokio::test]
#[ignore = "needs mysqld"]
async fn a_role_that_may_not_create_tables_is_told_what_to_run() {
    let db = Db::for_test(Engine::MySql, "").await;
    db.run("CREATE USER clerk@'127.0.0.1'").await;
    db.run("GRANT SELECT, INSERT, UPDATE, DELETE ON * TO clerk@'127.0.0.1'")
        .await;
    let clerk = pool(&db.url.replace("root@", "clerk@"), 1).await;
    let Err(Error::CreateTable { statement, .. }) = Pessimistic::open(&clerk).await else {
        panic!("the clerk should not be able to create a table");
    };
    db.run(&statement).await;
    let locks = Pessimistic::open(&clerk).await.unwrap();
    locks
        .lock(&mut clerk.begin().await.unwrap(), "k")
        .await
        .unwrap();
}

#[tokio::test]
async fn sqlite_has_one_lock_for_every_key_and_writer() {
    let db = Db::for_test(Engine::Sqlite, "").await;
    let locks = db.locks().await;
    let _holder = hold(&db, &locks, "a").await;
    assert!(!is_free(&db, &locks, "b").await);
    let mut writer = AnyConnection::connect(&db.url).await.unwrap();
    run(&mut writer, "PRAGMA busy_timeout = 0").await;
    writer.begin_with("BEGIN IMMEDIATE").await.unwrap_err();
}
