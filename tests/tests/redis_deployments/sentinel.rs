//! Sentinel: finding the primary, and not trusting one that has been replaced.

use std::collections::HashMap;

use dlock::Client;
use dlock_tests::process::wait_until;
use dlock_tests::servers::redis::{RedisConfig, RedisSentinel};

use crate::support::{
    Links, SHORT_LEASE, config_error, connect, expect_unavailable, expect_working_locks, lock,
    quick_failover,
};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn sentinels_and_servers_have_separate_passwords() {
    let config = RedisConfig::default()
        .password("server-secret")
        .sentinel_password("sentinel-secret");
    let redis = RedisSentinel::start(&config, 1);
    let url = redis.url();
    expect_working_locks(&url).await;

    for (password, about_sentinel) in [("server-secret", false), ("sentinel-secret", true)] {
        let outcome = Client::connect(url.replace(password, "wrong-secret")).await;
        assert!(!format!("{outcome:?}").contains("-secret"), "{outcome:?}");
        let message = config_error(outcome);
        assert_eq!(
            message.contains("sentinel_password"),
            about_sentinel,
            "{message}"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_servers_password_is_not_needed_on_open_sentinels() {
    let redis = RedisSentinel::start(&RedisConfig::default().password("secret"), 1);
    expect_working_locks(&redis.url()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_path_names_the_primary_and_the_database() {
    let redis = RedisSentinel::start(&RedisConfig::default(), 1);
    let client = connect(&format!("{}/3", redis.url())).await;
    let _guard = lock(&client, "order").await;
    assert!(redis.primary().info("db3").is_some());
    assert!(redis.primary().info("db0").is_none());

    let unknown = redis.url().replace(RedisSentinel::NAME, "misspelled");
    let message = config_error(Client::connect(unknown).await);
    assert!(message.contains("name"), "{message}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_silent_sentinel_stops_nothing() {
    let redis = RedisSentinel::start(&RedisConfig::default(), 1);
    redis.sentinels[0].process().freeze();
    expect_working_locks(&redis.url()).await;
    redis.servers[1].process().kill();
    expect_working_locks(&redis.url()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn with_no_sentinel_a_primary_is_trusted_only_while_all_its_replicas_confirm() {
    let redis = RedisSentinel::start(&RedisConfig::default(), 2);
    let client = connect(&redis.url()).await;
    for sentinel in &redis.sentinels {
        sentinel.process().kill();
    }
    lock(&client, "order").await.unlock().await.unwrap();

    redis.servers[1].process().kill();
    expect_unavailable(client.mutex("order").wait(SHORT_LEASE).lock().await);
}

/// The Sentinels will not call it down for a long time yet, and then its writes would be lost.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_primary_that_only_clients_can_reach_grants_nothing() {
    let redis = RedisSentinel::start(&RedisConfig::default(), 1);
    let (primary, client) = (redis.primary(), connect(&redis.url()).await);
    primary.shut_out_sentinels();
    wait_until("the Sentinels to miss the primary", || {
        redis.sentinels.iter().all(|sentinel| {
            let state: HashMap<String, String> =
                sentinel.call(&["SENTINEL", "MASTER", RedisSentinel::NAME]);
            state["last-ok-ping-reply"].parse::<u64>().unwrap() > 3000
        })
    });
    primary.shut_out_replicas();
    expect_unavailable(client.mutex("order").try_lock().await);

    primary.readmit();
    lock(&client, "order").await.unlock().await.unwrap();
}

/// The client is on the old primary's side of a partition, with one Sentinel of the three.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cut_off_primary_grants_and_renews_nothing() {
    let redis = RedisSentinel::start(&quick_failover(), 1);
    let Links {
        url,
        proxies: links,
    } = Links::in_front_of(&redis.sentinels, &redis.url());
    let stranded = connect(&url).await;
    let guard = stranded.mutex("held").lease(SHORT_LEASE).lock().await;
    let guard = guard.unwrap();

    let old = redis.primary();
    links[1..].iter().for_each(|link| link.refuse());
    redis.sentinels[0].call::<()>(&["SENTINEL", "SET", RedisSentinel::NAME, "quorum", "9"]);
    old.shut_out_replicas();
    old.shut_out_sentinels();
    let new = redis.wait_for_failover(old);
    links[0].refuse();

    wait_until("the new primary's copy to expire", || {
        !new.call::<bool>(&["EXISTS", "lock:held"])
    });
    assert!(!guard.is_held());
    let _taken = lock(&connect(&redis.url()).await, "order").await;
    let outcome = stranded.mutex("order").wait(SHORT_LEASE).lock().await;
    assert!(old.is_primary());
    expect_unavailable(outcome);

    links.iter().for_each(|link| link.heal());
    let _moved = lock(&stranded, "fresh").await;
    assert!(new.call::<bool>(&["EXISTS", "lock:fresh"]));
}
