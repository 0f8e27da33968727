//! Servers that withhold commands, as hosted ones do.

use dlock::{Client, Error};
use dlock_tests::proxy::Direction;
use dlock_tests::servers::redis::{RedisConfig, RedisServer, ReplicatedRedis};
use futures_util::future::join_all;

use crate::support::{connect, expect_working_locks, lock, refusal, smallest_rule, weaknesses};

fn without(commands: &[&str]) -> RedisServer {
    let remove = |config: RedisConfig, name| config.set(format!("rename-command {name} \"\""));
    RedisServer::start_with(&commands.iter().fold(RedisConfig::default(), remove))
}

fn user(rules: &str) -> RedisConfig {
    RedisConfig::default().user("locks", "secret", &format!("{} {rules}", smallest_rule()))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn locks_work_with_scripts_alone() {
    let commands = [
        "INFO",
        "WAIT",
        "CONFIG",
        "HELLO",
        "SCRIPT",
        "SUBSCRIBE",
        "PUBLISH",
    ];
    let renamed = without(&commands);
    let denied = RedisServer::start_with(&user("-info -wait resetchannels"));
    for server in [renamed, denied] {
        expect_working_locks(&server.url()).await;
        let weaknesses = weaknesses(&connect(&server.url()).await).await;
        assert!(
            weaknesses.contains("INFO") && weaknesses.contains("pub/sub"),
            "{weaknesses}"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_without_scripts_is_refused() {
    let server = without(&["EVAL", "EVALSHA"]);
    assert!(refusal(&server.url()).await.contains("EVAL"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_missing_permission_is_a_configuration_error() {
    let server = RedisServer::start_with(&user(""));
    let outside = format!("{}?prefix=other:", server.url());
    assert!(refusal(&outside).await.contains("NOPERM"));

    let client = connect(&server.url()).await;
    server.call::<()>(&["ACL", "SETUSER", "locks", "-set"]);
    let outcome = client.mutex("order").wait_forever().lock().await;
    assert!(matches!(outcome, Err(Error::Config { .. })), "{outcome:?}");
    server.call::<()>(&["ACL", "SETUSER", "locks", "+set"]);
    lock(&client, "order").await.unlock().await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_lock_of_a_large_batch_expires_whichever_commands_are_withheld() {
    for (withheld, takes_them_together) in [("", true), ("-msetnx", false), ("-pexpireat", false)] {
        let server = RedisServer::start_with(&user(withheld));
        let client = connect(&server.url()).await;
        server.call::<()>(&["SET", "lock:7", "theirs"]);
        let tries = (0..1000).map(|key| client.mutex(key.to_string()).try_lock());
        for (key, tried) in join_all(tries).await.iter().enumerate() {
            let left: i64 = server.call(&["PTTL", &format!("lock:{key}")]);
            match tried.as_ref().unwrap() {
                Some(_) => assert!(key != 7 && (1..=30_000).contains(&left), "{key}: {left}"),
                None => assert_eq!((key, left), (7, -1)),
            }
        }
        let stats: String = server.call(&["INFO", "commandstats"]);
        let used_msetnx = stats.contains("msetnx:calls=") && !stats.contains("msetnx:calls=0");
        assert_eq!(used_msetnx, takes_them_together, "{withheld}: {stats}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_is_waited_for_without_info_and_reported_without_wait() {
    let redis = ReplicatedRedis::start_with_faulty_link(&user("-wait"));
    let url = redis.url();
    expect_working_locks(&url).await;
    assert!(weaknesses(&connect(&url).await).await.contains("WAIT"));
    assert!(refusal(&format!("{url}?replicas=1")).await.contains("WAIT"));

    (redis.primary).call::<()>(&["ACL", "SETUSER", "locks", "+wait", "-info"]);
    let client = Client::connect(&url).await.unwrap();
    redis.replication().silence(Direction::Both);
    let outcome = client.mutex("order").try_lock().await;
    assert!(
        matches!(outcome, Err(Error::Unavailable { .. })),
        "{outcome:?}"
    );
}
