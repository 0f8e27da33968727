//! What is special to buckets: the proof of conditions, the bill, credentials and URLs.

use std::time::Duration;

use dlock::Client;
use dlock_tests::certs::Certs;
use dlock_tests::process::PATIENCE;
use dlock_tests::servers::object::{ObjectServer, SECRET, Service};
use tokio::time::sleep;

use crate::fake_bucket::{FakeBucket, Quirk};
use crate::{assert_says, complaint, connect, fence, is_free, refusal, weaknesses};

#[tokio::test]
async fn a_server_that_ignores_a_condition_is_refused() {
    for (quirk, words) in [
        (Quirk::IgnoresIfNoneMatch, "ignores If-None-Match"),
        (Quirk::IgnoresIfMatch, "ignores If-Match"),
    ] {
        let url = FakeBucket::start(quirk).await.s3_url();
        assert_says(&refusal(&url).await, words);
        let lazy = Client::builder(&url).connect_lazy().unwrap();
        let error = lazy.mutex("key").lock().await.unwrap_err();
        assert_says(&error.to_string(), words);
    }
}

#[tokio::test]
async fn check_fails_on_a_server_that_lets_racers_win() {
    let client = connect(&FakeBucket::start(Quirk::Races).await.s3_url()).await;
    assert_says(&client.check().await.unwrap_err().to_string(), "race");
}

#[tokio::test]
async fn a_server_whose_dates_are_wrong_ends_no_hold() {
    let bucket = FakeBucket::start(Quirk::Ancient).await;
    for url in [bucket.s3_url(), bucket.gs_url()] {
        let (holder, rival) = (connect(&url).await, connect(&url).await);
        let guard = holder.mutex("key").lock().await.unwrap();
        assert!(!is_free(&rival, "key").await);
        let first = guard.fence();
        guard.unlock().await.unwrap();
        assert!(fence(&rival, "key").await > first);
        assert_eq!(weaknesses(&rival).await, ["no-ages"]);
    }
}

#[tokio::test]
async fn a_throttled_write_is_sent_again() {
    let client = connect(&FakeBucket::start(Quirk::Throttles).await.gs_url()).await;
    assert!(fence(&client, "key").await < fence(&client, "key").await);
}

/// The page on object storage quotes these counts.
#[tokio::test]
async fn requests_are_few() {
    let bucket = FakeBucket::start(Quirk::Ancient).await;
    let (url, span) = (bucket.s3_url(), Duration::from_secs(10));
    let holder = connect(&url).await;
    assert_eq!(bucket.take_counts(), (2, 3), "connecting");
    fence(&holder, "key").await;
    assert_eq!(bucket.take_counts(), (0, 2), "a lock and its release");
    sleep(span / 5).await;
    assert_eq!(bucket.take_counts(), (0, 0), "an idle client");

    let guard = holder.mutex("key").lease(span * 3 / 5).lock().await;
    bucket.take_counts();
    sleep(span).await;
    let idle = bucket.take_counts();
    assert!(matches!(idle, (0, 4..=5)), "{idle:?}");
    guard.unwrap().unlock().await.unwrap();

    let _guard = holder.mutex("key").lease(span * 10).lock().await.unwrap();
    let waiter = connect(&url).await.mutex("key").wait(span);
    bucket.take_counts();
    assert!(waiter.lock().await.is_err());
    let waiting = bucket.take_counts();
    println!("reads and writes in {span:?}: {idle:?} to hold, {waiting:?} to wait");
    assert!(matches!(waiting, (..=55, ..=13)), "{waiting:?}");
}

#[tokio::test]
#[ignore = "needs MinIO, SeaweedFS and Azurite"]
async fn real_servers_pass_the_check_and_their_refusals_name_the_cause() {
    for service in [Service::Minio, Service::SeaweedFs, Service::Azurite] {
        let server = ObjectServer::start(service);
        let url = server.url();
        let mut found = weaknesses(&connect(&url).await).await;
        found.retain(|&code| (service, code) != (Service::SeaweedFs, "slow-races"));
        assert!(found.is_empty(), "{service:?}: {found:?}");

        let text = refusal(&url.replace(SECRET, "hunter22")).await;
        assert_says(&text, "check the credentials");
        assert!(!text.contains("hunter22"), "{text}");
        // SeaweedFS makes a bucket that an administrator writes to.
        if service != Service::SeaweedFs {
            let text = refusal(&url.replace("://locks", "://missing")).await;
            assert_says(&text, "create the bucket");
        }
    }
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn folders_keep_locks_apart_and_fences_rise_past_a_removed_object() {
    let server = ObjectServer::start(Service::Minio);
    let url = |folder: &str| server.url().replace("locks?", &format!("locks/{folder}?"));
    let client = connect(&url("team")).await;
    let guard = client.mutex("key").lock().await.unwrap();
    let as_typed = format!(" {} ", url("team/").replace("s3://locks", "S3://Locks"));
    assert!(!is_free(&connect(&as_typed).await, "key").await);
    for other in ["team/inner", "team2", "a%20b/é"] {
        assert!(is_free(&connect(&url(other)).await, "key").await);
    }
    let first = guard.fence();
    guard.unlock().await.unwrap();

    // The name is part of the stored format. A lifecycle rule waits for days.
    let name = "/team/key_2c70e12b7a0646f92279f427c7b38e7334d8e5389cff167a1dc30e73f826b683.lock";
    assert_eq!(server.send("GET", name, ""), Some(200));
    assert_eq!(server.send("DELETE", name, ""), Some(204));
    sleep(Duration::from_secs(3)).await;
    assert!(fence(&connect(&url("team")).await, "key").await > first);
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn https_is_verified() {
    let certs = Certs::generate();
    let server = ObjectServer::start(Service::Minio);
    server.restart_with_tls(&certs);
    let url = server.url().replace("http://", "https://");
    let trusting = Client::builder(format!("{url}&tls_ca={}", certs.ca.display()));
    // The wait rides out the restart.
    fence(&trusting.wait(PATIENCE).connect_lazy().unwrap(), "key").await;
    assert_says(&refusal(&url).await, "tls_ca");
}

#[test]
fn mistakes_in_a_url_are_named() {
    let rest = "access_key_id=test&secret_access_key=hunter22";
    let endpoint = "endpoint=http://127.0.0.1:1";
    for (url, words) in [
        (format!("s3://?{endpoint}"), "one bucket"),
        (format!("s3://127.0.0.1:1/a?{endpoint}"), "`endpoint`"),
        (format!("s3://id:hunter22@a?{endpoint}"), "takes no login"),
        (format!("s3://a/b//c?{endpoint}"), "folder"),
        (format!("s3://a?{endpoint}&regoin=x"), "unknown parameter"),
        (format!("s3://a?{endpoint}&timeout=1s"), "unknown parameter"),
        ("s3://a?endpoint=127.0.0.1:1".into(), "http://"),
        ("s3://a?aws_endpoint_url_s3=127.0.0.1:1".into(), "http://"),
        (
            format!("s3://a?{endpoint}&token=hunter22%0Ax"),
            "line break",
        ),
    ] {
        let text = complaint(&format!("{url}&{rest}"));
        assert_says(&text, words);
        assert!(!text.contains("hunter22"), "{text}");
    }
}
