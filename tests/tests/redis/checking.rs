//! What `check` says about a server.

use dlock::Client;
use dlock_tests::process::wait_until;
use dlock_tests::servers::redis::{RedisConfig, RedisServer};

use crate::support::{finding_codes, weaknesses};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn each_setting_has_its_finding() {
    let config = RedisConfig::default()
        .set("appendonly yes")
        .set("appendfsync always");
    let server = RedisServer::start_with(&config);
    let url = server.url();
    assert_eq!(weaknesses(&Client::connect(&url).await.unwrap()).await, "");
    assert!(
        finding_codes(&format!("{url}?grace=0s"))
            .await
            .contains(&"no-grace")
    );
    let changes = [
        ("appendfsync", "always", "durable"),
        ("appendfsync", "everysec", "lazy-fsync"),
        ("appendonly", "no", "no-persistence"),
        ("maxmemory-policy", "volatile-lru", "no-eviction"),
        ("maxmemory", "1gb", "survives-eviction"),
        ("maxmemory-policy", "allkeys-lru", "evicts-any-key"),
    ];
    for (name, value, code) in changes {
        server.call::<()>(&["CONFIG", "SET", name, value]);
        let codes = finding_codes(&url).await;
        assert!(codes.contains(&code), "{name} {value}: {codes:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_failed_snapshot_is_reported_and_fails_the_check_once_it_stops_writes() {
    let config = RedisConfig::default()
        .set("save 3600 1")
        .set("stop-writes-on-bgsave-error no");
    let server = RedisServer::start_with(&config);
    let client = Client::connect(server.url()).await.unwrap();
    std::fs::create_dir(server.process().dir().join("dump.rdb")).unwrap();
    server.call::<()>(&["BGSAVE"]);
    wait_until("the snapshot to fail", || {
        server.info("rdb_last_bgsave_status").as_deref() == Some("err")
    });
    assert!(finding_codes(&server.url()).await.contains(&"save-failing"));

    server.call::<()>(&["CONFIG", "SET", "stop-writes-on-bgsave-error", "yes"]);
    let error = client.check().await.unwrap_err();
    assert!(error.to_string().contains("MISCONF"), "{error}");
}
