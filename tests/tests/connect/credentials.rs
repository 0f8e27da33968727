//! Passwords that change while locks are held.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use dlock::{Client, Credentials, Error};
use dlock_tests::proxy::Proxy;
use dlock_tests::servers::ensemble::{Ensemble, Setup};
use dlock_tests::servers::redis::{RedisConfig, RedisServer};
use dlock_tests::servers::sql::{Engine, SqlServer};
use dlock_tests::servers::zookeeper::ZooKeeper;

use crate::support::{assert_refusal, connect, eventually, expect_refusal, with, without_grace};

const LEASE: Duration = Duration::from_secs(6);

/// One client reads its password from a file, and another gets it from a callback. The password then goes
/// from `first` to `second`, and every connection through `link` is cut. `url` has a user and no password.
async fn holds_survive_a_rotation(url: &str, link: &Proxy, rotate: impl AsyncFnOnce()) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("password");
    fs::write(&file, "first\n").unwrap();
    let from_file = with(url, &format!("password_file={}", file.display()));
    let source = file.clone();
    let callback =
        async move || fs::read_to_string(&source).map(|text| Credentials::new(text.trim()));
    let from_callback = Client::builder(without_grace(url));
    let clients = [
        connect(&from_file).await,
        from_callback.credentials(callback).connect().await.unwrap(),
    ];
    let mut guards = Vec::new();
    for (key, client) in clients.iter().enumerate() {
        guards.push(
            client
                .mutex(key.to_string())
                .lease(LEASE)
                .lock()
                .await
                .unwrap(),
        );
    }

    // The file lags, so the clients are refused for a moment.
    rotate().await;
    link.cut();
    let _ = clients[0].ping().await;
    fs::write(&file, "second\r\n").unwrap();
    tokio::time::sleep(LEASE + Duration::from_millis(500)).await;
    for guard in guards {
        assert!(guard.is_held());
        guard.unlock().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_rotation() {
    let server =
        RedisServer::start_with(&RedisConfig::default().user("app", "first", "~* &* +@all"));
    let link = Proxy::start(server.port());
    let rotate = async || server.call(&["ACL", "SETUSER", "app", "resetpass", ">second"]);
    holds_survive_a_rotation(
        &format!("redis://app@127.0.0.1:{}", link.port()),
        &link,
        rotate,
    )
    .await;
}

async fn database_rotation(engine: Engine, create: &str, change: &str) {
    let server = SqlServer::start(engine);
    server.execute(create).await;
    let link = Proxy::start(server.port());
    let url = server
        .url_through(link.port())
        .replace("postgres@", "app@")
        .replace("root@", "app@");
    holds_survive_a_rotation(&url, &link, async || server.execute(change).await).await;
}

#[tokio::test]
#[ignore = "needs postgres"]
async fn postgres_rotation() {
    let create = "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'first'";
    database_rotation(Engine::Postgres, create, "ALTER ROLE app PASSWORD 'second'").await;
}

#[tokio::test]
#[ignore = "needs mysqld"]
async fn mysql_rotation() {
    let create = "CREATE USER app IDENTIFIED BY 'first'; GRANT ALL ON dlock.* TO app";
    database_rotation(
        Engine::MySql,
        create,
        "ALTER USER app IDENTIFIED BY 'second'",
    )
    .await;
}

#[cfg(feature = "etcd")]
#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_rotation_and_turning_authentication_on() {
    let etcd = dlock_tests::servers::etcd::Etcd::start(Setup::SINGLE);
    let link = Proxy::start(etcd.members()[0].port);
    let url = format!("etcd://app@127.0.0.1:{}", link.port());
    let early = connect(&url.replace("app@", "app:first@")).await;
    let guard = early.mutex("early").lock().await.unwrap();
    for user in ["root", "app"] {
        etcd.run_ctl(&["user", "add", &format!("{user}:first")]);
        etcd.run_ctl(&["user", "grant-role", user, "root"]);
    }
    etcd.run_ctl(&["auth", "enable"]);
    early
        .mutex("later")
        .lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    guard.unlock().await.unwrap();
    early.close().await;

    let rotate = async || {
        let options = etcd_client::ConnectOptions::new().with_user("root", "first");
        let mut root = etcd_client::Client::connect([etcd.hosts()], Some(options))
            .await
            .unwrap();
        root.user_change_password("app", "second").await.unwrap();
    };
    holds_survive_a_rotation(&url, &link, rotate).await;
}

/// ZooKeeper has no list of passwords. A session keeps the identity that it started with.
#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn zookeeper_rotation() {
    let zookeeper = ZooKeeper::start(Setup::SINGLE);
    let link = Proxy::start(zookeeper.members()[0].port);
    let url = format!("zk://app@127.0.0.1:{}/app", link.port());
    holds_survive_a_rotation(&url, &link, async || ()).await;
    connect(&url.replace("app@", "app:first@")).await;
    expect_refusal(&url.replace("app@", "app:second@"), "password").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_open_redis_connection_logs_in_again_before_its_token_expires() {
    let server = RedisServer::start_with(&RedisConfig::default().user("one", "a", "~* &* +@all"));
    server.call::<()>(&["ACL", "SETUSER", "two", "on", ">b", "~*", "&*", "+@all"]);
    let calls = Arc::new(AtomicUsize::new(0));
    let callback = async move || {
        Ok::<_, Infallible>(match calls.fetch_add(1, SeqCst) {
            0 => Credentials::new("a")
                .user("one")
                .expires_in(Duration::from_secs(4)),
            _ => Credentials::new("b").user("two"),
        })
    };
    let builder = Client::builder(format!("redis://127.0.0.1:{}", server.port()));
    let _client = builder.credentials(callback).connect().await.unwrap();
    let list = || server.call::<String>(&["CLIENT", "LIST"]);
    let clients = list();
    let first = clients
        .lines()
        .find(|line| line.contains("user=one"))
        .unwrap();
    let id = first.split_inclusive(' ').next().unwrap();
    let has_changed = |line: &str| line.starts_with(id) && line.contains("user=two");
    eventually("a new AUTH", async || list().lines().any(has_changed)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_callback_that_fails_panics_or_blocks_costs_no_hold() {
    let server = RedisServer::start_with(&RedisConfig::default().password("secret"));
    let link = Proxy::start(server.port());
    let url = without_grace(&format!("redis://127.0.0.1:{}", link.port()));
    let phase = Arc::new(AtomicUsize::new(0));
    let seen = phase.clone();
    let callback = async move || {
        assert_eq!(thread::current().name(), Some("dlock-credentials"));
        match seen.load(SeqCst) {
            0 | 2 => return Err("the vault is sealed"),
            3 => panic!("a bug in the callback"),
            _ => {}
        }
        while seen.load(SeqCst) == 4 {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(Credentials::new("secret"))
    };
    let client = Client::builder(url)
        .credentials(callback)
        .connect_lazy()
        .unwrap();
    let error = client.ping().await.unwrap_err();
    assert!(
        matches!(error, Error::Unavailable { .. }) && error.to_string().contains("sealed"),
        "{error}"
    );

    phase.store(1, SeqCst);
    let guard = client.mutex("order").lock().await.unwrap();
    for next in 2..=4 {
        phase.store(next, SeqCst);
        let connections = link.accepted_connections();
        link.cut();
        let is_back =
            async || client.ping().await.is_ok() && link.accepted_connections() > connections;
        eventually("a new connection", is_back).await;
    }
    guard.unlock().await.unwrap();
    phase.store(1, SeqCst);
}

#[tokio::test]
async fn a_password_file_that_is_of_no_use_is_named_as_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("password");
    let url = format!(
        "postgres://app@127.0.0.1:1?password_file={}",
        file.display()
    );
    expect_refusal(&url, "password file cannot be used: No such file").await;
    for (contents, cause) in [("\n".to_owned(), "empty"), ("x".repeat(70_000), "64 KiB")] {
        fs::write(&file, contents).unwrap();
        expect_refusal(&url, cause).await;
    }
    let callback = async || Ok::<_, Infallible>(Credentials::new("s3cret"));
    assert_refusal(
        Client::builder(url).credentials(callback).connect_lazy(),
        "use one of them",
    );
    assert!(!format!("{:?}", Credentials::new("s3cret")).contains("s3cret"));
}
