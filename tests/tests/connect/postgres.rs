//! What libpq's parameters do on a real server.

use std::time::Duration;

use dlock::Client;
use dlock_tests::certs::Certs;
use dlock_tests::process::free_port;
use dlock_tests::proxy::{Direction, Proxy};
use dlock_tests::servers::sql::{Engine, Setup, SqlServer};

use crate::support::{connect, eventually, expect_refusal, expect_working_locks};

#[tokio::test]
#[ignore = "needs postgres"]
async fn options_and_sockets_reach_the_driver() {
    let server = SqlServer::start(Engine::Postgres);
    server.execute("CREATE SCHEMA app").await;
    let (folder, port) = (server.process().dir().display().to_string(), server.port());
    let socket = folder.replace('/', "%2F");
    let options = "options=-c%20search_path%3Dapp&connect_timeout=5&sslmode=require";
    expect_working_locks(&format!(
        "postgres://postgres@{socket}:{port}/postgres?{options}"
    ))
    .await;
    expect_working_locks(&format!(
        "postgres:///?host={folder}&port={port}&user=postgres&{options}"
    ))
    .await;
    let schemas = "SELECT schemaname::text FROM pg_tables WHERE tablename = 'dlock_locks'";
    assert_eq!(server.query(schemas).await, [["app"]]);
}

#[tokio::test]
#[ignore = "needs postgres and openssl"]
async fn a_login_is_bound_to_its_channel() {
    // Each signature has its own hash, which the binding must use.
    for certs in [Certs::generate(), Certs::self_signed_with(&["-sha384"])] {
        let setup = Setup {
            tls: Some(&certs),
            ..Setup::default()
        };
        let server = SqlServer::start_with(Engine::Postgres, setup);
        server
            .execute("CREATE ROLE app LOGIN SUPERUSER PASSWORD 'se\u{AD}cret'")
            .await;
        let trusting = format!("{}?sslmode=require&channel_binding=require", server.url());
        let url = trusting.replace("postgres@", "app:se%C2%ADcret@");
        expect_working_locks(&url).await;
        expect_refusal(
            &url.replace("cret", "wrong"),
            "password authentication failed",
        )
        .await;
        // A server that asks for no password has proved nothing.
        expect_refusal(&trusting, "did not complete a SCRAM login").await;
    }
}

#[tokio::test]
#[ignore = "needs postgres"]
async fn a_hold_follows_the_primary_from_host_to_host() {
    let primary = SqlServer::start(Engine::Postgres);
    let standby = primary.start_standby();
    let silent = Proxy::start(primary.port());
    silent.silence(Direction::Both);
    let url = |ports: &[u16]| {
        let hosts: Vec<_> = ports
            .iter()
            .map(|port| format!("127.0.0.1:{port}"))
            .collect();
        format!(
            "postgres://postgres@{}/postgres?target_session_attrs=read-write",
            hosts.join(",")
        )
    };
    let error = Client::connect(url(&[standby.port(), free_port()]))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("takes writes"), "{error}");
    expect_working_locks(&url(&[silent.port(), primary.port()])).await;

    let url = url(&[free_port(), standby.port(), primary.port()]);
    let client = connect(&url).await;
    let guard = client
        .mutex("order")
        .lease(Duration::from_secs(120))
        .lock()
        .await
        .unwrap();
    let written = &primary.query("SELECT pg_current_wal_lsn()::text").await[0][0];
    let behind = format!("SELECT (pg_last_wal_replay_lsn() < '{written}')::int::bigint");
    eventually("the standby", async || standby.number(&behind).await == 0).await;
    primary.process().stop();
    standby.promote().await;

    let other = client.mutex("other").lock().await.unwrap();
    assert!(
        connect(&url)
            .await
            .mutex("order")
            .wait(Duration::from_secs(3))
            .lock()
            .await
            .unwrap_err()
            .is_busy()
    );
    other.unlock().await.unwrap();
    guard.unlock().await.unwrap();
}
