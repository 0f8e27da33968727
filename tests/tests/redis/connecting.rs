//! URLs, passwords, databases and sockets.

use dlock::{Client, Error};
use dlock_tests::process::free_port;
use dlock_tests::servers::redis::{RedisConfig, RedisServer};

use crate::support::{connect, expect_working_locks, is_busy, lock, refusal, stored_names};

#[test]
fn a_bad_url_is_refused_with_its_cause() {
    let cases = [
        ("redis://", "no host"),
        ("redis://a,b", "several hosts"),
        ("redis://a/secret", "database number"),
        ("redis://a/1?db=2", "both"),
        ("redis://a?layout=hash", "string or redisson"),
        ("redis://a?grace=soon", "grace"),
        ("redis://a?replicas=-1", "number of replicas"),
        ("redis://a?max_lease=1m", "unknown parameter"),
        ("redis://a?tls_ca=ca.pem", "rediss"),
        ("rediss://a?tls_cert=me.pem", "tls_key"),
        ("rediss://a?tls_ca=/no/such/file", "tls_ca"),
        ("redis+shard://a", "redis+cluster"),
        ("redis+unix://a", "redis+unix:///"),
        ("redis+sentinel://a,b", "name"),
        ("redlock://a,b,a:6379", "twice"),
        ("redlock://a,b,c?layout=redisson", "Redlock"),
        ("redlock://a,b,c?max_lease=0s", "max_lease"),
    ];
    for (url, cause) in cases {
        let error = Client::builder(url).connect_lazy().expect_err(url);
        let text = error.to_string();
        assert!(matches!(error, Error::Config { .. }), "{url}: {error:?}");
        assert!(
            text.contains(cause) && !text.contains("secret"),
            "{url}: {text}"
        );
    }
}

#[tokio::test]
async fn a_closed_port_is_an_outage_that_names_the_address() {
    let address = format!("127.0.0.1:{}", free_port());
    let error = Client::connect(format!("redis://{address}"))
        .await
        .unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }), "{error:?}");
    assert!(error.to_string().contains(&address), "{error}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_url_that_is_wrong_about_tls_or_a_password_is_told_so() {
    let plain = RedisServer::start();
    let secure = RedisServer::start_with(&RedisConfig::default().tls());
    let with_password = format!("redis://:secret@127.0.0.1:{}", plain.port());
    assert!(refusal(&with_password).await.contains("has no password"));
    for url in [
        format!("redis://127.0.0.1:{}", secure.port()),
        secure.url_at(plain.port()),
    ] {
        let error = Client::connect(url).await.unwrap_err();
        assert!(error.to_string().contains("TLS"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_password_is_needed_and_never_shown() {
    let server = RedisServer::start_with(&RedisConfig::default().password("secret"));
    let url = server.url();
    expect_working_locks(&url).await;
    expect_working_locks(&url.replace("redis://", " VALKEY://default")).await;
    let wrong = url.replace("secret", "other-secret");
    assert!(refusal(&wrong).await.contains("password"));
    assert!(
        refusal(&url.replace(":secret@", ""))
            .await
            .contains("needs a password")
    );

    let client = Client::builder(&wrong).connect_lazy().unwrap();
    let outcome = client.mutex("order").wait_forever().lock().await;
    assert!(matches!(outcome, Err(Error::Config { .. })), "{outcome:?}");
    server.call::<()>(&["CONFIG", "SET", "requirepass", "other-secret"]);
    dlock_tests::process::wait_until("the new password to work", || {
        dlock_tests::block_on(client.ping()).is_ok()
    });
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn databases_and_prefixes_keep_locks_apart_and_a_socket_does_not() {
    let server = RedisServer::start();
    let url = server.url();
    let socket = format!("redis+unix://{}?db=3", server.socket().display());
    let _guard = lock(&connect(&format!("{url}/3/")).await, "order").await;
    assert!(is_busy(&connect(&socket).await, "order").await);
    expect_working_locks(&socket).await;

    let _plain = lock(&connect(&url).await, "order").await;
    let other = connect(&format!("{url}?prefix=l*:")).await;
    let _other = lock(&other, "order").await;
    let names = stored_names(&server);
    assert!(names.contains(&"lock:order".into()) && names.contains(&"l*:order".into()));
    assert_eq!(other.list("").collect().await.unwrap().len(), 1);
    assert!(
        refusal(&format!("{url}/99"))
            .await
            .contains("no database 99")
    );
}
