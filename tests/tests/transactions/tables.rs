//! The helpers' own tables.

use std::time::UNIX_EPOCH;

use dlock::sql::{Database, Error, Fences, Optimistic, Pessimistic, TryLock};
use dlock::{Client, Guard};
use dlock_tests::servers::sql::Engine;
use futures_util::future::try_join_all;
use sqlx::{Encode, MySqlPool, PgPool, Pool, SqlitePool, Type, query_as, query_scalar};

use crate::database::Db;
use crate::fences::write;
use crate::pessimistic::hold;

const HOUR: i64 = 3600;

fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs().try_into().unwrap()
}

async fn guard(key: &str) -> (Client, Guard) {
    let client = Client::connect("memory://").await.unwrap();
    let guard = client.mutex(key).lock().await.unwrap();
    (client, guard)
}

/// The tables and their counters. Only MySQL has rows for pessimistic locks.
fn tables(db: &Db) -> &'static [(&'static str, &'static str)] {
    match db.engine {
        Engine::MySql => &[
            ("dlock_fences", "fence"),
            ("dlock_transaction_locks", "turn"),
        ],
        _ => &[("dlock_fences", "fence")],
    }
}

pub async fn formats_are_pinned(db: Db) {
    let (_client, guard) = guard("é\0 ").await;
    write(&db, &Fences::open(&db.pool).await.unwrap(), &guard, 1)
        .await
        .unwrap();
    hold(&db, &db.locks().await, "é\0 ")
        .await
        .commit()
        .await
        .unwrap();

    for ((table, counter), expected) in tables(&db).iter().zip([guard.fence(), 1]) {
        let select =
            sqlx::AssertSqlSafe(format!("SELECT lock_key, {counter}, used_at FROM {table}"));
        let rows: Vec<(Vec<u8>, i64, i64)> = query_as(select).fetch_all(&db.pool).await.unwrap();
        let [(key, count, used_at)] = &rows[..] else {
            panic!("{rows:?}");
        };
        assert_eq!(
            (&key[..], count.unsigned_abs()),
            (&b"\xc3\xa9\0 "[..], expected)
        );
        assert!((used_at - now()).abs() < HOUR / 4, "{used_at}");
    }

    // A table that cannot be made, because its name is taken, shows the statement for it.
    let Err(Error::CreateTable { statement, .. }) = Fences::open_table(&db.pool, "accounts").await
    else {
        panic!("`accounts` is not a table of fences");
    };
    let docs = include_str!("../../../docs/reference/sql.md").split_whitespace();
    let statement = statement
        .replace(['"', '`'], "")
        .replace("accounts", "dlock_fences");
    assert!(
        docs.collect::<Vec<_>>().join(" ").contains(&statement),
        "{statement}"
    );
}

pub async fn old_rows_are_purged_and_recent_ones_kept(db: Db) {
    let (fences, locks) = (Fences::open(&db.pool).await.unwrap(), db.locks().await);
    let hex = |n: u32| match db.engine {
        Engine::Postgres => format!("'\\x{n:08x}'"),
        _ => format!("x'{n:08x}'"),
    };
    for (table, _) in tables(&db) {
        let age = |n| if n < 3 { 47 * HOUR } else { 49 * HOUR };
        let rows: Vec<_> = (0..450)
            .map(|n| format!("({}, 0, {})", hex(n), now() - age(n)))
            .collect();
        db.run(&format!("INSERT INTO {table} VALUES {}", rows.join(", ")))
            .await;
    }

    let (_client, guard) = guard("k").await;
    hold(&db, &locks, "k").await.commit().await.unwrap();
    write(&db, &fences, &guard, 1).await.unwrap();
    for (table, _) in tables(&db) {
        let count = format!("SELECT count(*) FROM {table}");
        db.until(&format!("{count} WHERE used_at < {}", now() - 48 * HOUR), 0)
            .await;
        assert_eq!(db.number(&count).await, 3 + 1);
    }
}

pub async fn many_may_open_at_once_under_any_name(db: Db) {
    let name = "{table}\"`'; DROP TABLE accounts; --?$1";
    let opened = try_join_all((0..10).map(|_| Fences::open_table(&db.pool, name)))
        .await
        .unwrap();
    let (_client, guard) = guard("k").await;
    write(&db, &opened[0], &guard, 1).await.unwrap();
    assert_eq!(db.balance(0).await, 1);

    let error = Fences::open_table(&db.pool, "a\nb").await.unwrap_err();
    assert!(
        matches!(error, Error::Lock(dlock::Error::Config { .. })),
        "{error}"
    );
}

pub async fn the_databases_own_driver_works_from_a_spawned_task(db: Db) {
    let url = &db.url;
    let task = match db.engine {
        Engine::Sqlite => tokio::spawn(use_each(SqlitePool::connect(url).await.unwrap())),
        Engine::MySql => tokio::spawn(use_each(MySqlPool::connect(url).await.unwrap())),
        _ => tokio::spawn(use_each(PgPool::connect(url).await.unwrap())),
    };
    task.await.unwrap().unwrap();
    let raised = query_scalar("SELECT id FROM accounts WHERE version = 1").fetch_all(&db.pool);
    let raised: Vec<i64> = raised.await.unwrap();
    assert_eq!(raised, [2]);
    assert_eq!(db.number("SELECT count(*) FROM dlock_fences").await, 1);
}

async fn use_each<DB: Database>(pool: Pool<DB>) -> Result<(), Error>
where
    i64: for<'q> Encode<'q, DB> + Type<DB>,
{
    let (fences, locks) = (Fences::open(&pool).await?, Pessimistic::open(&pool).await?);
    let (_client, guard) = guard("k").await;
    let read = || async { Ok::<_, Error>(()) };
    let (mut tx, ()) = Optimistic::new("accounts")
        .update(&pool, 2_i64, read)
        .await?;
    locks.lock_all(&mut tx, ["a", "b"]).await?;
    assert_eq!(
        locks.try_lock(&mut pool.begin().await?, "b").await?,
        TryLock::Busy
    );
    Ok(fences.check(tx, &guard).await?.commit().await?)
}
