//! Databases that crash, are busy, or are set up oddly.

use std::time::Duration;

use dlock::{Client, Error};
use dlock_tests::load::Load;
use dlock_tests::proxy::Proxy;
use dlock_tests::runtimes;
use dlock_tests::servers::sql::{Engine, Setup, SqlServer};
use futures_util::future::join_all;
use sqlx::AssertSqlSafe;
use tokio::time::{sleep, timeout};

use crate::support::{PATIENCE, Table, connect, warm_up};

pub async fn a_restart_under_load_keeps_exclusion_and_fences(engine: Engine) {
    let server = SqlServer::start(engine);
    let (holder, rival) = (connect(&server.url()).await, connect(&server.url()).await);
    let mutex = holder.mutex("long").lease(Duration::from_secs(600));
    let guard = mutex.lock().await.unwrap();
    let load = Load::start(&server.url(), ["a", "b"], Duration::from_secs(2));

    server.restart();
    load.expect_progress(PATIENCE);
    server.crash();
    let outage = rival.mutex("free").try_lock().await;
    assert!(
        matches!(outage, Err(Error::Unavailable { .. })),
        "{outage:?}"
    );
    server.restart();
    load.expect_progress(PATIENCE);
    load.finish();

    assert!(rival.mutex("long").try_lock().await.unwrap().is_none());
    guard.unlock().await.unwrap();
}

pub async fn a_try_survives_a_connection_that_broke_while_idle(engine: Engine) {
    let table = Table::new(engine);
    let proxy = Proxy::start(table.server.port());
    let client = connect(&table.url_through(proxy.port())).await;
    for _ in 0..3 {
        proxy.cut();
        let guard = client.mutex("key").try_lock().await.unwrap().unwrap();
        proxy.cut();
        assert_eq!(client.holders("key").await.unwrap().len(), 1);
        proxy.cut();
        guard.unlock().await.unwrap();
    }
}

pub async fn a_try_survives_connections_that_were_silently_dropped(engine: Engine) {
    let table = Table::new(engine);
    let proxy = Proxy::start(table.server.port());
    let client = connect(&table.url_through(proxy.port())).await;
    // This leaves several connections idle.
    warm_up(&client).await;
    let (locked, listed) = tokio::join!(
        client.mutex("key").run(async |_| Ok::<_, Error>(())),
        client.holders("key")
    );
    assert!(locked.is_ok() && listed.is_ok());
    proxy.strand();
    assert!(client.mutex("free").try_lock().await.unwrap().is_some());
}

pub async fn a_crowd_of_waiters_needs_few_connections(engine: Engine) {
    let table = Table::new(engine);
    let proxy = Proxy::start(table.server.port());
    let (holder, crowd) = (
        table.client().await,
        connect(&table.url_through(proxy.port())).await,
    );
    let keys: Vec<_> = (0..200).map(|key| key.to_string()).collect();
    let take = async |key| holder.mutex(key).lock().await.unwrap();
    let guards = join_all(keys.iter().map(take)).await;

    let wait = async |key| {
        let guard = crowd.mutex(key).lock().await.unwrap();
        assert_eq!(crowd.holders(key).await.unwrap().len(), 1);
        guard.unlock().await.unwrap();
    };
    let release = async {
        while holder.inspect("199").await.unwrap().waiters == 0 {
            sleep(Duration::from_millis(20)).await;
        }
        drop(guards);
    };
    let all = async { tokio::join!(join_all(keys.iter().map(wait)), release) };
    timeout(PATIENCE, all).await.unwrap();
    assert!(proxy.open_connections() <= 5);
}

pub async fn odd_server_defaults_change_nothing(engine: Engine) {
    let server = SqlServer::start(engine);
    let before = connect(&server.url()).await;
    let lease = Duration::from_secs(600);
    let first = before.mutex("first").lease(lease).lock().await.unwrap();
    let settings = match engine {
        Engine::MySql => {
            "SET GLOBAL time_zone = '+13:00', GLOBAL autocommit = 0, GLOBAL sql_safe_updates = 1, \
             GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,TRADITIONAL' \
             /*M! ',EMPTY_STRING_IS_NULL' */; \
             SET GLOBAL TRANSACTION ISOLATION LEVEL SERIALIZABLE"
        }
        _ => {
            "ALTER ROLE postgres SET timezone = 'Pacific/Auckland'; \
             ALTER ROLE postgres SET default_transaction_isolation = serializable; \
             ALTER ROLE postgres SET standard_conforming_strings = off; \
             ALTER ROLE postgres SET bytea_output = escape; \
             ALTER ROLE postgres SET synchronous_commit = off"
        }
    };
    server.execute(settings).await;

    let after = connect(&server.url()).await;
    assert!(after.mutex("first").try_lock().await.unwrap().is_none());
    let second = after.mutex("second").lease(lease).lock().await.unwrap();
    for (client, key) in [(&before, "second"), (&after, "first")] {
        let left = client.holders(key).await.unwrap()[0].lease_left.unwrap();
        assert!(lease - PATIENCE < left && left <= lease, "{left:?}");
    }
    Load::start(&server.url(), ["a"], Duration::from_secs(10)).finish();

    let last = after.mutex("last").lease(lease).lock().await.unwrap();
    server.restart();
    for guard in [first, second, last] {
        guard.unlock().await.unwrap();
    }
}

pub async fn a_server_that_prepares_no_more_statements_still_locks(engine: Engine) {
    let server = SqlServer::start(engine);
    (server.execute("SET GLOBAL max_prepared_stmt_count = 0")).await;
    let (client, other) = (connect(&server.url()).await, connect(&server.url()).await);
    warm_up(&client).await;
    let _guard = client.mutex("key").lock().await.unwrap();
    assert!(other.mutex("key").try_lock().await.unwrap().is_none());
}

pub async fn a_locked_floor_stops_no_call(engine: Engine) {
    lock_beside_a_locked_floor(Table::new(engine)).await;
}

/// With its binary log on, MariaDB can undo a statement whose `RETURNING` failed, and report no error.
pub async fn a_binary_log_hides_no_undone_grant(engine: Engine) {
    let setup = Setup {
        binary_log: true,
        ..Setup::default()
    };
    let server = SqlServer::start_with(engine, setup);
    assert_eq!(server.number("SELECT @@log_bin + 0").await, 1);
    lock_beside_a_locked_floor(Table::on(server.into())).await;
}

async fn lock_beside_a_locked_floor(table: Table) {
    let client = table.client().await;
    warm_up(&client).await;
    let held = client.mutex("held").lock().await.unwrap();
    let mut other = table.server.connect().await;
    let (name, floor) = (&table.name, table.bytes(""));
    let begin = format!("BEGIN; UPDATE {name} SET stamp = 2 WHERE name = {floor}");
    let begin = sqlx::raw_sql(AssertSqlSafe(begin));
    begin.execute(&mut other).await.unwrap();

    // The floor stays locked throughout.
    let guard = timeout(PATIENCE, client.mutex("key").lock()).await.unwrap();
    assert_eq!(client.holders("key").await.unwrap().len(), 1);
    guard.unwrap().unlock().await.unwrap();
    assert!(client.holders("key").await.unwrap().is_empty());
    held.unlock().await.unwrap();
}

pub async fn a_locked_row_only_delays_a_waiting_call(engine: Engine) {
    let table = Table::new(engine);
    let client = table.client().await;
    table.insert("lock:key", 1 << 52, 1, "1 1 1 1\n").await;
    let mut other = table.server.connect().await;
    let name = table.bytes("lock:key");
    let begin = format!(
        "BEGIN; UPDATE {} SET stamp = 2 WHERE name = {name}",
        table.name
    );
    let begin = sqlx::raw_sql(AssertSqlSafe(begin));
    begin.execute(&mut other).await.unwrap();

    let waiting = tokio::spawn(client.mutex("key").lock());
    // Longer than any one request waits.
    sleep(Duration::from_millis(2500)).await;
    assert!(!waiting.is_finished());
    sqlx::raw_sql("COMMIT").execute(&mut other).await.unwrap();
    waiting.await.unwrap().unwrap().unlock().await.unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_runtime_that_blocks_during_a_login_keeps_its_holds() {
    let table = Table::new(Engine::Postgres);
    let link = Proxy::start(table.server.port());
    runtimes::on(&runtimes::one_thread(), async move {
        let lease = Duration::from_secs(4);
        let client = Client::connect(table.url_through(link.port()))
            .await
            .unwrap();
        let kept = client.mutex("kept").lease(lease).lock().await.unwrap();
        runtimes::borrow_driver(&client).await;
        link.cut();
        // The call connects again, and the runtime stops while the password is being hashed.
        let call = tokio::spawn(client.mutex("next").lock());
        sleep(Duration::from_millis(18)).await;
        std::thread::sleep(lease);
        assert!(kept.is_held() && !kept.confirmed_for().is_zero());
        call.await.unwrap().unwrap().unlock().await.unwrap();
    });
}
