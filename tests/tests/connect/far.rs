//! Stores on another continent, with a login and TLS.

use std::time::Duration;

use dlock::Client;
use dlock_tests::certs::Certs;
use dlock_tests::proxy::{Direction, Proxy};
use dlock_tests::servers::ensemble::{self, Ensemble};
use dlock_tests::servers::redis::{
    RedisCluster, RedisConfig, RedisSentinel, RedisServer, RedlockNodes,
};
use dlock_tests::servers::sql::{Engine, Setup, SqlServer};
use dlock_tests::servers::zookeeper::ZooKeeper;
use futures_util::future::join_all;

const ONE_WAY: Duration = Duration::from_millis(225);

async fn expect_locks_from_afar(url: String, port: u16) {
    let link = Proxy::start(port);
    link.delay(Direction::Both, ONE_WAY);
    expect_a_cycle(&url.replace(&format!(":{port}"), &format!(":{}", link.port()))).await;
}

async fn expect_a_cycle(url: &str) {
    let cycle = async {
        let client = Client::connect(url).await?;
        client
            .mutex(fastrand::u64(..).to_string())
            .lock()
            .await?
            .unlock()
            .await
    };
    cycle.await.unwrap_or_else(|error| panic!("{url}: {error}"));
}

#[tokio::test]
#[ignore = "needs postgres"]
async fn postgres_with_scram() {
    let certs = Certs::generate();
    let server = SqlServer::start_with(
        Engine::Postgres,
        Setup {
            tls: Some(&certs),
            ..Setup::default()
        },
    );
    server
        .execute("CREATE ROLE app LOGIN SUPERUSER PASSWORD 'secret'")
        .await;
    let url = server.url().replace("postgres@", "app:secret@");
    let verified = format!("tls_ca={}", certs.ca.display());
    let urls = ["sslmode=disable", &verified, "channel_binding=require"]
        .map(|mode| format!("{url}?{mode}"));
    join_all(urls.map(|url| expect_locks_from_afar(url, server.port()))).await;
}

#[tokio::test]
#[ignore = "needs mysqld"]
async fn mysql() {
    let certs = Certs::generate();
    let server = SqlServer::start_with(
        Engine::MySql,
        Setup {
            tls: Some(&certs),
            ..Setup::default()
        },
    );
    server
        .execute("CREATE USER app IDENTIFIED BY 'secret'; GRANT ALL ON dlock.* TO app")
        .await;
    let url = format!(
        "{}?tls_ca={}",
        server.url().replace("root@", "app:secret@"),
        certs.ca.display()
    );
    expect_locks_from_afar(url, server.port()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis() {
    let server = RedisServer::start_with(&RedisConfig::default().tls().password("secret"));
    expect_locks_from_afar(server.url() + "&db=1", server.port()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_deployments() {
    let config = RedisConfig::default().tls().password("secret").proxied();
    let cluster = RedisCluster::start(&config, 0);
    let sentinel = RedisSentinel::start(&config, 0);
    let redlock = RedlockNodes::start(&config, 3);
    let servers = [
        &cluster.nodes,
        &sentinel.servers,
        &sentinel.sentinels,
        &redlock.nodes,
    ];
    for server in servers.into_iter().flatten() {
        server.link().delay(Direction::Both, ONE_WAY);
    }
    let urls = [cluster.url(), sentinel.url(), redlock.url()];
    join_all(urls.iter().map(|url| expect_a_cycle(url))).await;
}

async fn ensemble<E: Ensemble>(prepare: impl FnOnce(&E)) {
    let certs = Certs::generate();
    let servers = E::start(ensemble::Setup {
        certs: Some(&certs),
        ..ensemble::Setup::SINGLE
    });
    prepare(&servers);
    let port = servers.members()[0].tls_port;
    let [ca, cert, key] =
        [&certs.ca, &certs.client_cert, &certs.client_key].map(|path| path.display());
    let url = format!(
        "{}s://root:secret@127.0.0.1:{port}?tls_ca={ca}&tls_cert={cert}&tls_key={key}",
        E::SCHEME
    );
    expect_locks_from_afar(url, port).await;
}

#[cfg(feature = "etcd")]
#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd() {
    ensemble(|etcd: &dlock_tests::servers::etcd::Etcd| {
        etcd.run_ctl(&["user", "add", "root:secret"]);
        etcd.run_ctl(&["auth", "enable"]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn zookeeper() {
    ensemble::<ZooKeeper>(|_| ()).await;
}
