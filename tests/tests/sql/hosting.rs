//! Standbys, schemas, publications and users, as real deployments have them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use dlock::{Client, Error};
use dlock_tests::servers::sql::{Engine, SqlServer};
use futures_util::future::join_all;

use crate::support::{Table, connect, refusal, until, warm_up, weaknesses};

/// A PostgreSQL of this test's own.
fn postgres() -> Table {
    Table::on(SqlServer::start(Engine::Postgres).into())
}

async fn reload_with(server: &SqlServer, setting: &str, value: &str) {
    server
        .execute(&format!("ALTER SYSTEM SET {setting} = '{value}'"))
        .await;
    server.execute("SELECT pg_reload_conf()::text").await;
    let current = format!("SELECT current_setting('{setting}')");
    until(async || server.query(&current).await[0][0] == value).await;
}

/// Names a synchronous standby that never comes, and waits until commits wait for it.
async fn lose_the_standby(server: &SqlServer, client: &Client) {
    reload_with(server, "synchronous_standby_names", "absent").await;
    let fresh = || client.mutex(fastrand::u64(..).to_string());
    until(async || fresh().try_lock().await.is_err()).await;
}

pub async fn no_grant_skips_the_standby_after_a_reload(engine: Engine) {
    let table = Table::on(SqlServer::start(engine).into());
    let client = table.client().await;
    warm_up(&client).await;
    reload_with(&table.server, "synchronous_commit", "off").await;
    lose_the_standby(&table.server, &client).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn sessions_do_not_pile_up_while_the_standby_is_absent() {
    let table = postgres();
    let (server, client) = (&table.server, table.client().await);
    lose_the_standby(server, &client).await;
    let stuck = "SELECT pid::bigint FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let first = server.query(stuck).await;
    assert!(!first.is_empty());
    until(async || {
        let tries = (0..4).map(|_| client.mutex(fastrand::u64(..).to_string()).try_lock());
        assert!(join_all(tries).await.iter().all(Result::is_err));
        let now = server.query(stuck).await;
        assert!(now.len() <= 5, "{now:?}");
        !now.iter().any(|pid| first.contains(pid))
    })
    .await;

    reload_with(server, "synchronous_standby_names", "").await;
    client
        .mutex("key")
        .lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn roles_with_schemas_of_their_own_never_get_a_table_each() {
    let server = SqlServer::start(Engine::Postgres);
    let roles = ["web", "cron"];
    for role in roles {
        let create =
            format!("CREATE ROLE {role} LOGIN PASSWORD 'p'; CREATE SCHEMA AUTHORIZATION {role}");
        server.execute(&create).await;
    }
    let url = |role| server.url().replace("postgres@", &format!("{role}:p@")) + "?grace=0s";
    let connected = join_all(roles.map(async |role| Client::connect(&url(role)).await)).await;
    let (first, second, client, message) = match &connected[..] {
        [Ok(client), Err(Error::Config { message, .. })] => ("web", "cron", client, message),
        [Err(Error::Config { message, .. }), Ok(client)] => ("cron", "web", client, message),
        other => panic!("{other:?}"),
    };
    let shared = format!("{first}.dlock_locks");
    assert!(
        message.contains(&shared) && !message.contains("CREATE"),
        "{message}"
    );

    let grant =
        format!("GRANT USAGE ON SCHEMA {first} TO {second}; GRANT ALL ON {shared} TO {second}");
    server.execute(&grant).await;
    let _guard = client.mutex("key").lock().await.unwrap();
    let other = connect(&format!("{}&table={shared}", url(second))).await;
    assert!(other.mutex("key").try_lock().await.unwrap().is_none());

    // Two tables that exist go on working, and are reported.
    connect(&format!("{}&table={second}.dlock_locks", url(second))).await;
    let apart = connect(&url(second)).await;
    assert!(weaknesses(&apart).await.contains(&"several-tables"));
    assert!(!weaknesses(&other).await.contains(&"several-tables"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn a_new_table_joins_no_publication_and_no_public_api_unasked() {
    let table = postgres();
    let (server, name) = (&table.server, &table.name);
    server
        .execute("CREATE PUBLICATION everything FOR ALL TABLES")
        .await;
    let message = refusal(&table.url()).await;
    assert!(message.contains("publication everything"), "{message}");
    let published = "SELECT count(*) FROM pg_publication_tables";
    assert_eq!(server.number(published).await, 0);
    server
        .execute(message.split_once("have this run: ").unwrap().1)
        .await;
    drop(table.client().await.mutex("key").lock().await.unwrap());

    // As Supabase sets up `public`.
    server.execute(&format!(
        "DROP PUBLICATION everything; DROP TABLE {name}; CREATE ROLE anon; CREATE ROLE authenticated; \
         ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated"
    ))
    .await;
    let client = table.client().await;
    assert_eq!(weaknesses(&client).await, ["not-durable"]);
    server
        .execute(&format!("GRANT SELECT ON {name} TO anon"))
        .await;
    assert_eq!(weaknesses(&client).await, ["not-durable", "exposed-table"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs MariaDB or MySQL"]
async fn check_reads_the_engine_in_ansi_mode_and_fails_on_a_read_only_server() {
    let table = Table::on(SqlServer::start(Engine::MySql).into());
    let server = &table.server;
    (server.execute("SET GLOBAL sql_mode = 'ANSI', GLOBAL innodb_flush_log_at_trx_commit = 1"))
        .await;
    let client = table.client().await;
    assert_eq!(weaknesses(&client).await, [""; 0]);
    server.execute("SET GLOBAL read_only = 1").await;
    let error = client.check().await.unwrap_err().to_string();
    assert!(error.contains("read-only"), "{error}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn a_server_with_no_connection_to_spare_is_overloaded() {
    let server = SqlServer::start(Engine::Postgres);
    server
        .execute("CREATE ROLE app LOGIN PASSWORD 'p' CONNECTION LIMIT 0")
        .await;
    let full = Client::connect(&server.url().replace("postgres@", "app:p@")).await;
    assert!(
        matches!(&full, Err(Error::Unavailable { source, .. }) if source.is_overload()),
        "{full:?}"
    );
}

#[tokio::test]
async fn a_user_who_may_only_read_the_sqlite_file_leaves_nothing_behind() {
    const READER_URL: &str = "DLOCK_TEST_READER_URL";
    if let Ok(url) = std::env::var(READER_URL) {
        let message = refusal(&url).await;
        assert!(
            message.contains("dlock.db") && message.contains("may not write"),
            "{message}"
        );
        return;
    }
    let server = SqlServer::start(Engine::Sqlite);
    let folder = server.process().dir();
    connect(&server.url()).await.close().await;
    until(async || !folder.join("dlock.db-shm").exists()).await;
    fs::set_permissions(folder, Permissions::from_mode(0o1777)).unwrap();
    fs::set_permissions(folder.join("dlock.db"), Permissions::from_mode(0o444)).unwrap();

    let mut reader = Command::new(std::env::current_exe().unwrap());
    if rustix::process::geteuid().is_root() {
        // Root may write anything, and `nobody` may not be able to reach this program by its path.
        reader = Command::new("/proc/self/exe");
        reader.uid(65534).gid(65534);
    }
    reader
        .arg("a_user_who_may_only_read")
        .env(READER_URL, server.url());
    let output = String::from_utf8(reader.output().unwrap().stdout).unwrap();
    assert!(output.contains("1 passed"), "{output}");
    assert!(!folder.join("dlock.db-shm").exists() && !folder.join("dlock.db-wal").exists());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_connects_and_waits_while_the_sqlite_file_is_being_written() {
    let table = Table::new(Engine::Sqlite);
    let _first = table.client().await;
    let mut writer = table.server.connect().await;
    sqlx::raw_sql("BEGIN IMMEDIATE")
        .execute(&mut writer)
        .await
        .unwrap();
    let waiting = tokio::spawn(table.client().await.mutex("key").lock());
    tokio::time::sleep(Duration::from_millis(100)).await;
    sqlx::raw_sql("COMMIT").execute(&mut writer).await.unwrap();
    waiting.await.unwrap().unwrap().unlock().await.unwrap();
}
