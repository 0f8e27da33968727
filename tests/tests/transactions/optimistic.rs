use std::cell::Cell;
use std::future::ready;
use std::time::{Duration, Instant};

use dlock::sql::{Error, Optimistic};
use dlock_tests::servers::sql::Engine;

use crate::database::{Db, OPENING_BALANCE, set_balance};

const INTERFERE: &str =
    "UPDATE accounts SET balance = balance + 10, version = version + 1 WHERE id = 1";
const VERSIONS: &str = "SELECT count(*) FROM accounts WHERE version";

pub async fn a_conflict_reads_again(db: Db) {
    let reads = Cell::new(0);
    let read = || async {
        let balance = db.balance(1).await;
        if reads.replace(reads.get() + 1) < 2 {
            db.run(INTERFERE).await;
        }
        Ok::<_, Error>(balance)
    };
    let accounts = Optimistic::new("accounts").attempts(3);
    let (mut tx, balance) = accounts
        .update_all(&db.pool, [1_i64, 0, 1], read)
        .await
        .unwrap();
    set_balance(&mut tx, 1, balance + 1).await;
    tx.commit().await.unwrap();

    assert_eq!(reads.get(), 3);
    assert_eq!(db.balance(1).await, OPENING_BALANCE + 21);
    assert_eq!(db.number(&format!("{VERSIONS} = 1 AND id = 0")).await, 1);
    assert_eq!(db.number(&format!("{VERSIONS} = 3 AND id = 1")).await, 1);
}

pub async fn endless_conflicts_end_in_their_own_error(db: Db) {
    let reads = Cell::new(0);
    let read = || async {
        reads.set(reads.get() + 1);
        db.run(INTERFERE).await;
        Ok::<_, Error>(())
    };
    let (accounts, start) = (Optimistic::new("accounts").attempts(8), Instant::now());
    let error = accounts
        .update_all(&db.pool, [0_i64, 1], read)
        .await
        .unwrap_err();
    assert!(
        matches!(error, Error::Conflict { attempts: 8, .. }),
        "{error}"
    );
    assert!(error.is_conflict() && !error.is_busy());
    assert_eq!(reads.get(), 8);
    assert!(
        start.elapsed() > Duration::from_millis(250),
        "seven pauses double from 2 ms"
    );
    assert_eq!(db.number(&format!("{VERSIONS} = 0 AND id = 0")).await, 1);
}

pub async fn a_failed_read_is_retried_only_if_the_row_changed(db: Db) {
    let reads = Cell::new(0);
    let read = || async {
        if reads.replace(reads.get() + 1) == 0 {
            db.run(INTERFERE).await;
        }
        Err::<(), _>(Error::from(sqlx::Error::RowNotFound))
    };
    let error = Optimistic::new("accounts")
        .update(&db.pool, 1_i64, read)
        .await
        .unwrap_err();
    assert!(
        matches!(error, Error::Database(sqlx::Error::RowNotFound)),
        "{error}"
    );
    assert_eq!(reads.get(), 2);
}

pub async fn names_are_quoted_and_bad_input_is_refused(db: Db) {
    let read = || ready(Ok::<_, Error>(()));
    let (table, create) = match db.engine {
        Engine::MySql => ("`a``\"; --`", "(`Key` VARCHAR(20), `v 1` BIGINT)"),
        _ => ("\"a`\"\"; --\"", "(\"Key\" VARCHAR(20), \"v 1\" BIGINT)"),
    };
    db.run(&format!("CREATE TABLE {table} {create}")).await;
    db.run(&format!(
        "INSERT INTO {table} VALUES ('o''1', 5), ('twin', 0), ('twin', 0)"
    ))
    .await;
    let odd = Optimistic::new("a`\"; --")
        .id_column("Key")
        .version_column("v 1");
    let (tx, ()) = odd.update(&db.pool, "o'1".to_owned(), read).await.unwrap();
    tx.commit().await.unwrap();
    let rows = sqlx::query_as(sqlx::AssertSqlSafe(format!(
        "SELECT * FROM {table} ORDER BY 1"
    )));
    let raised: (String, i64) = rows.fetch_one(&db.pool).await.unwrap();
    assert_eq!(raised, ("o'1".into(), 6));

    let is_config = |error: Error| matches!(error, Error::Lock(dlock::Error::Config { .. }));
    assert!(is_config(
        odd.update(&db.pool, "twin".to_owned(), read)
            .await
            .unwrap_err()
    ));
    let accounts = || Optimistic::new("accounts");
    for bad in [
        Optimistic::new(""),
        accounts().id_column("a\0"),
        accounts().attempts(0),
    ] {
        assert!(
            is_config(bad.update(&db.pool, 0_i64, read).await.unwrap_err()),
            "{bad:?}"
        );
    }
    assert!(is_config(
        accounts()
            .update_all(&db.pool, [0_i64; 0], read)
            .await
            .unwrap_err()
    ));

    let missing = accounts().update(&db.pool, 9_i64, read).await;
    assert!(
        matches!(missing, Err(Error::MissingRow { .. })),
        "{missing:?}"
    );
    let misspelled = accounts()
        .version_column("verison")
        .update(&db.pool, 0_i64, read)
        .await;
    assert!(
        matches!(misspelled, Err(Error::Database(_))),
        "{misspelled:?}"
    );
}
