//! Settings of the database or the session that the helpers must not trust.

use std::error::Error as _;
use std::future::ready;
use std::time::{Duration, Instant};

use axum::response::IntoResponse;
use dlock::sql::{Error, Fences, Optimistic, Pessimistic, TryLock};
use dlock_tests::servers::sql::Engine;
use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;

use crate::database::{Db, number};
use crate::pessimistic::hold;

/// A pool whose every session starts with `setting`.
async fn pool_with(db: &Db, setting: &'static str) -> AnyPool {
    let options = AnyPoolOptions::new().after_connect(move |connection, _| {
        Box::pin(async move { sqlx::raw_sql(setting).execute(connection).await.map(drop) })
    });
    options.connect(&db.url).await.unwrap()
}

async fn update(pool: &AnyPool, table: &str, id: i64) -> Result<(), Error> {
    let read = || ready(Ok::<_, Error>(()));
    let (tx, ()) = Optimistic::new(table).update(pool, id, read).await?;
    Ok(tx.commit().await?)
}

#[tokio::test]
#[ignore = "needs mysqld"]
async fn a_version_at_its_limit_fails_outside_strict_mode_too() {
    let db = Db::for_test(Engine::MySql, "").await;
    db.run("CREATE TABLE small (id BIGINT PRIMARY KEY, version SMALLINT)")
        .await;
    db.run("INSERT INTO small VALUES (1, 32766)").await;
    let pool = pool_with(&db, "SET sql_mode = ''").await;
    update(&pool, "small", 1).await.unwrap();
    let error = update(&pool, "small", 1).await.unwrap_err().to_string();
    assert!(
        error.contains("Out of range") && error.contains("version"),
        "{error}"
    );
}

#[tokio::test]
#[ignore = "needs mysqld"]
async fn without_autocommit_a_free_key_is_taken_and_optimism_is_refused() {
    let db = Db::for_test(Engine::MySql, "").await;
    let pool = pool_with(&db, "SET autocommit = 0").await;
    let locks = Pessimistic::open(&pool).await.unwrap();
    for key in ["a", "b", "a"] {
        let (mut tx, mut rival) = (pool.begin().await.unwrap(), pool.begin().await.unwrap());
        assert_eq!(locks.try_lock(&mut tx, key).await.unwrap(), TryLock::Taken);
        assert_eq!(
            locks.try_lock(&mut rival, key).await.unwrap(),
            TryLock::Busy
        );
        tx.commit().await.unwrap();
    }
    let error = update(&pool, "accounts", 1).await.unwrap_err().to_string();
    assert!(error.contains("autocommit"), "{error}");
}

#[tokio::test]
#[ignore = "needs mysqld"]
async fn a_table_without_row_locks_is_refused() {
    let db = Db::for_test(Engine::MySql, "").await;
    db.run("CREATE TABLE dlock_fences (lock_key VARBINARY(200) PRIMARY KEY, fence BIGINT, used_at BIGINT) ENGINE = MyISAM").await;
    let error = Fences::open(&db.pool).await.unwrap_err().to_string();
    assert!(error.contains("ENGINE = InnoDB"), "{error}");
}

#[tokio::test]
#[ignore = "needs postgres"]
async fn a_statement_timeout_does_not_end_a_wait_but_a_cancel_does() {
    let db = Db::for_test(Engine::Postgres, "").await;
    let locks = db.locks().await;
    let _holder = hold(&db, &locks, "k").await;
    let pool = pool_with(&db, "SET statement_timeout = '1s'").await;
    let (mut tx, start) = (pool.begin().await.unwrap(), Instant::now());
    let wait = Duration::from_millis(1500);
    let error = locks
        .clone()
        .wait(wait)
        .lock(&mut tx, "k")
        .await
        .unwrap_err();
    assert!(error.is_busy() && start.elapsed() >= wait, "{error}");

    let mut tx = db.begin().await;
    let pid = number(&mut tx, "SELECT pg_backend_pid()::bigint").await;
    let cancel = format!(
        "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity \
         WHERE pid = {pid} AND wait_event = 'advisory'"
    );
    let (cancelled, ()) = tokio::join!(locks.lock(&mut tx, "k"), db.until(&cancel, 1));
    assert!(
        matches!(cancelled, Err(Error::Database(_))),
        "{cancelled:?}"
    );
}

#[tokio::test]
#[ignore = "needs postgres"]
async fn a_table_is_not_made_in_a_second_schema_or_a_publication() {
    let db = Db::for_test(Engine::Postgres, "").await;
    db.run("CREATE SCHEMA web").await;
    Fences::open(&pool_with(&db, "SET search_path = web").await)
        .await
        .unwrap();
    let error = Fences::open(&db.pool).await.unwrap_err().to_string();
    assert!(error.contains("web.dlock_fences"), "{error}");

    db.run("CREATE PUBLICATION everything FOR ALL TABLES").await;
    let error = Fences::open_table(&db.pool, "other").await.unwrap_err();
    assert!(
        error.to_string().contains("publication everything"),
        "{error}"
    );
    assert!(error.source().is_none());
}

#[tokio::test]
async fn errors_are_responses_that_name_nothing_and_say_their_cause_once() {
    let db = Db::for_test(Engine::Sqlite, "").await;
    let locks = db.locks().await;
    let holder = hold(&db, &locks, "secret").await;
    let busy = locks
        .wait(Duration::ZERO)
        .lock(&mut db.begin().await, "secret")
        .await;
    holder.commit().await.unwrap();
    let missing_row = update(&db.pool, "accounts", 9).await;
    let missing_table = update(&db.pool, "secret", 9).await;
    db.pool.close().await;
    let closed = update(&db.pool, "secret", 9).await;

    for (result, status) in [
        (busy, 409),
        (missing_row, 404),
        (missing_table, 500),
        (closed, 503),
    ] {
        let error = result.unwrap_err();
        assert!(error.source().is_none(), "{error}");
        let response = error.into_response();
        assert_eq!(response.status(), status);
        let body = axum::body::to_bytes(response.into_body(), 1000)
            .await
            .unwrap();
        assert!(!String::from_utf8_lossy(&body).contains("secret"));
    }
}
