//! URLs, permissions, and making the table.

use dlock::Client;
use dlock_tests::servers::sql::{Engine, SqlServer};
use futures_util::future::join_all;

use crate::support::{PATIENCE, Table, connect, refusal, shared_server};

fn documented_table(engine: Engine, name: &str) -> String {
    let blocks = include_str!("../../../docs/sql.md").split("```sql\n");
    let mut statements = blocks.skip(1).map(|rest| rest.split("```").next().unwrap());
    let statement = statements.nth(match engine {
        Engine::Postgres | Engine::PgBouncer => 0,
        Engine::MySql => 1,
        Engine::Sqlite => 2,
    });
    statement.unwrap().replace("dlock_locks", name)
}

/// A statement without its spacing and quotes.
fn bare(statement: &str) -> String {
    statement.replace([' ', '\n', '"', '`'], "")
}

pub async fn many_clients_start_at_once_on_an_empty_database(engine: Engine) {
    let table = Table::new(engine);
    let url = match engine {
        // Not even the file exists.
        Engine::Sqlite => table.url().replace("dlock.db", "new.db"),
        _ => table.url(),
    };
    let start = async |index: usize| {
        let client = Client::builder(&url).wait(PATIENCE).connect_lazy().unwrap();
        let guard = client.mutex(index.to_string()).lock().await.unwrap();
        (client, guard)
    };
    let started = join_all((0..32).map(start)).await;
    let held = started[0].0.list("").collect().await.unwrap();
    assert_eq!(held.len(), 32);
}

pub async fn the_documented_table_is_the_one_that_is_created(engine: Engine) {
    let (documented, created) = (Table::new(engine), Table::new(engine));
    let server = &documented.server;
    let statement = documented_table(engine, &documented.name);
    server.execute(&statement).await;

    let mut definitions = Vec::new();
    for table in [&documented, &created] {
        let guard = table.client().await.mutex("key").lock().await.unwrap();
        guard.unlock().await.unwrap();
        let name = &table.name;
        let describe = match engine {
            Engine::Postgres | Engine::PgBouncer => format!(
                "SELECT concat(attname, format_type(atttypid, atttypmod), attnotnull) \
                 FROM pg_attribute WHERE attrelid = '{name}'::regclass ORDER BY attnum"
            ),
            Engine::MySql => format!("SHOW CREATE TABLE {name}"),
            Engine::Sqlite => format!("SELECT sql FROM sqlite_schema WHERE name = '{name}'"),
        };
        let definition = table.server.query(&describe).await.concat().concat();
        definitions.push(bare(&definition).replace(name, ""));
    }
    assert!(definitions[0].contains("journal"));
    assert_eq!(definitions[0], definitions[1]);
}

pub async fn a_role_that_may_not_create_is_told_what_to_run(engine: Engine) {
    let table = Table::new(engine);
    let (server, name) = (&table.server, &table.name);
    let rights = "SELECT, INSERT, UPDATE, DELETE";
    let (administrator, create_role) = match engine {
        Engine::MySql => (
            "root@",
            format!("CREATE USER app IDENTIFIED BY 's3cr@t'; GRANT {rights} ON dlock.* TO app"),
        ),
        _ => (
            "postgres@",
            "CREATE ROLE app LOGIN PASSWORD 's3cr@t'; \
             REVOKE CREATE ON SCHEMA public FROM PUBLIC"
                .into(),
        ),
    };
    server.execute(&create_role).await;
    let url = table.url().replace(administrator, "app:s3cr%40t@");

    let wrong = refusal(&url.replace("s3cr", "wr0ng")).await;
    assert!(wrong.contains("app") && !wrong.contains("wr0ng"), "{wrong}");

    let client = Client::builder(&url).connect_lazy().unwrap();
    let error = client.mutex("key").lock().await.unwrap_err().to_string();
    let (_, statement) = error.split_once("have this run: ").expect(&error);
    assert_eq!(bare(statement), bare(&documented_table(engine, name)));

    server.execute(statement).await;
    if engine != Engine::MySql {
        let denied = refusal(&url).await;
        assert!(denied.contains("permission denied"), "{denied}");
        let grant = format!("GRANT {rights} ON {name} TO app");
        server.execute(&grant).await;
    }
    let guard = client.mutex("key").lock().await.unwrap();
    guard.unlock().await.unwrap();
    client.check().await.unwrap();
}

pub async fn names_and_values_stay_text(engine: Engine) {
    let server = shared_server(engine);
    let text = r#"a'b"c`d\; --?$1"#;
    let client = connect(&format!("{}?table={text}&prefix={text}", server.url())).await;
    let election = client.election(text);
    let _guard = election.campaign(text).await.unwrap();
    let leader = election.leader().await.unwrap().unwrap();
    assert_eq!(leader.value.as_deref(), Some(text));
    assert_eq!(client.list("a'").collect().await.unwrap()[0].key, text);
    client.check().await.unwrap();
}

pub async fn another_programs_table_is_refused(engine: Engine) {
    let table = Table::new(engine);
    let create = format!("CREATE TABLE {} (id BIGINT)", table.name);
    table.server.execute(&create).await;
    let message = refusal(&table.url()).await;
    assert!(message.contains("column"), "{message}");
}

#[tokio::test]
async fn a_bad_url_is_refused_with_its_cause() {
    let folder = SqlServer::start(Engine::Sqlite);
    let file = |name: &str| folder.url().replace("dlock.db", name);
    for (url, cause) in [
        ("sqlite::memory:", "must name a file"),
        ("sqlite://", "must name a file"),
        (&file("a.db?mode=memory"), "`mode`"),
        (&file("a.db?mode=rw"), "unable to open"),
        (&file("missing/a.db"), "unable to open"),
        (&file("a.db?table=a.b.c"), "`table`"),
        (&file(&format!("a.db?prefix={}", "p".repeat(257))), "256"),
        ("postgres://127.0.0.1:1/db?tabel=a", "\"tabel\""),
        ("postgres://127.0.0.1:1/db?sslmode=yes", "`sslmode`"),
        ("mysql://127.0.0.1:1/db?tls_ca=/missing.pem", "`tls_ca`"),
    ] {
        let message = refusal(url).await;
        assert!(message.contains(cause), "{url}: {message}");
    }
}
