//! Self-signed certificates, other names, and skipping verification.

use dlock_tests::certs::Certs;
use dlock_tests::servers::ensemble::{self, Ensemble};
use dlock_tests::servers::redis::{RedisCluster, RedisConfig, RedisServer};
use dlock_tests::servers::sql::{Engine, Setup, SqlServer};
use dlock_tests::servers::zookeeper::ZooKeeper;

use crate::support::{expect_refusal, expect_working_locks, with};

fn trust(certs: &Certs) -> String {
    format!("tls_ca={}", certs.ca.display())
}

fn identity(certs: &Certs) -> String {
    let (cert, key) = (certs.client_cert.display(), certs.client_key.display());
    format!("tls_cert={cert}&tls_key={key}")
}

/// `url` leads to a server with the `self_signed` certificate.
async fn expect_only_it_is_trusted(url: &str, self_signed: &Certs) {
    expect_working_locks(&with(url, &trust(self_signed))).await;
    expect_refusal(&with(url, &trust(&Certs::self_signed())), "certificate").await;
    expect_refusal(&with(url, "tls_verify=full"), "certificate").await;
    expect_working_locks(&with(url, "tls_verify=none")).await;
}

/// `url` leads by address to a server whose certificate is for `store.test`.
async fn expect_the_name_is_checked(url: &str, certs: &Certs) {
    let url = with(url, &trust(certs));
    expect_refusal(&url, "not valid for name").await;
    expect_refusal(
        &with(&url, "tls_server_name=other.test"),
        "not valid for name",
    )
    .await;
    expect_working_locks(&with(&url, "tls_server_name=store.test")).await;
    expect_working_locks(&with(&url, "tls_verify=ca")).await;
}

fn redis(certs: Certs) -> (RedisServer, String) {
    let server = RedisServer::start_with(&RedisConfig::default().tls_with(certs));
    let url = format!(
        "rediss://127.0.0.1:{}?{}",
        server.port(),
        identity(server.certs())
    );
    (server, url)
}

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn redis_servers() {
    let (server, url) = redis(Certs::self_signed());
    expect_only_it_is_trusted(&url, server.certs()).await;
    dlock::Client::connect(format!("{url}#insecure"))
        .await
        .unwrap();
    let (server, url) = redis(Certs::for_hosts(&["store.test"]));
    expect_the_name_is_checked(&url, server.certs()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_self_signed_certificate_expires() {
    let (server, url) = redis(Certs::self_signed_and_expired());
    expect_refusal(&with(&url, &trust(server.certs())), "expired").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_announces_addresses_under_a_certificate_for_its_name() {
    let config = RedisConfig::default().tls_with(Certs::for_hosts(&["localhost"]));
    let cluster = RedisCluster::start(&config, 0);
    let client = crate::support::connect(&cluster.url().replace("127.0.0.1", "localhost")).await;
    for key in 0..20 {
        let guard = client.mutex(key.to_string()).lock().await.unwrap();
        guard.unlock().await.unwrap();
    }
    expect_refusal(&cluster.url(), "not valid for name").await;
}

fn database(engine: Engine, certs: &Certs) -> SqlServer {
    SqlServer::start_with(
        engine,
        Setup {
            tls: Some(certs),
            ..Setup::default()
        },
    )
}

async fn databases(engine: Engine) {
    let certs = Certs::self_signed();
    let server = database(engine, &certs);
    expect_only_it_is_trusted(&server.url(), &certs).await;
    let (administrator, create) = match engine {
        Engine::MySql => (
            "root@",
            "CREATE USER app IDENTIFIED BY 'secret' REQUIRE SSL; GRANT ALL ON dlock.* TO app",
        ),
        _ => (
            "postgres@",
            "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'secret'",
        ),
    };
    server.execute(create).await;
    let url = with(
        &server.url().replace(administrator, "app:secret@"),
        &trust(&certs),
    );
    expect_refusal(&url.replace("secret", "wrong"), "app").await;
    expect_working_locks(&url).await;

    let certs = Certs::for_hosts(&["store.test"]);
    expect_the_name_is_checked(&database(engine, &certs).url(), &certs).await;
}

#[tokio::test]
#[ignore = "needs postgres and openssl"]
async fn postgres_servers() {
    databases(Engine::Postgres).await;
}

#[tokio::test]
#[ignore = "needs mysqld and openssl"]
async fn mysql_servers() {
    databases(Engine::MySql).await;
}

fn ensemble<E: Ensemble>(certs: &Certs) -> (E, String) {
    let servers = E::start(ensemble::Setup {
        certs: Some(certs),
        ..ensemble::Setup::SINGLE
    });
    let url = format!(
        "{}s://127.0.0.1:{}?{}",
        E::SCHEME,
        servers.members()[0].tls_port,
        identity(certs)
    );
    (servers, url)
}

#[cfg(feature = "etcd")]
#[tokio::test]
#[ignore = "needs etcd and openssl"]
async fn etcd_servers() {
    use dlock_tests::servers::etcd::Etcd;

    let certs = Certs::self_signed();
    let (_etcd, url) = ensemble::<Etcd>(&certs);
    expect_only_it_is_trusted(&url, &certs).await;
    let certs = Certs::for_hosts(&["store.test"]);
    let (_etcd, url) = ensemble::<Etcd>(&certs);
    expect_the_name_is_checked(&url, &certs).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper and openssl"]
async fn zookeeper_says_why_it_cannot_trust_a_self_signed_certificate() {
    let certs = Certs::self_signed();
    let (_zookeeper, url) = ensemble::<ZooKeeper>(&certs);
    expect_refusal(&with(&url, &trust(&certs)), "a separate authority").await;
}
