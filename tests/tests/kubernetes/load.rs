//! A client cannot flood the API server.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::StatusCode;
use dlock::{Client, Error};
use dlock_tests::process::PATIENCE;
use dlock_tests::servers::kubernetes::kubeconfig;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::CLUSTER;

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_crowd_of_calls_keeps_to_the_rate_and_costs_no_hold() {
    const QPS: f64 = 50.0;
    let client = Client::connect(CLUSTER.url()).await.unwrap();
    let held = client.mutex("crowd").lease(Duration::from_secs(3));
    let held = held.lock().await.unwrap();

    let (start, mut crowd) = (Instant::now(), JoinSet::new());
    for index in 0..150 {
        let call = client.mutex(format!("crowd-{index}")).wait(PATIENCE).lock();
        crowd.spawn(async { call.await.unwrap() });
    }
    let guards = crowd.join_all().await;
    // Each took a write and a read. The first two seconds' worth go at once, and a few batches overshoot.
    let least = (guards.len() * 2) as f64 / QPS - 3.0;
    assert!(
        start.elapsed().as_secs_f64() > least,
        "{:?}",
        start.elapsed()
    );
    held.unlock().await.unwrap();
}

#[tokio::test]
async fn after_a_429_nothing_is_sent_for_as_long_as_it_asks() {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let log = arrivals.clone();
    let refuse = async move || {
        log.lock().unwrap().push(Instant::now());
        (
            StatusCode::TOO_MANY_REQUESTS,
            [("retry-after", "2")],
            "Too many requests",
        )
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("server: 'http://{}'", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(refuse)).into_future());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig(&server, "token: t")).unwrap();

    let url = format!("kubernetes://?kubeconfig={}", file.path().display());
    let client = Client::builder(url).connect_lazy().unwrap();
    let error = client
        .mutex("key")
        .wait(Duration::from_secs(5))
        .lock()
        .await
        .unwrap_err();
    assert!(
        matches!(&error, Error::Unavailable { source, .. } if source.is_overload()),
        "{error}"
    );
    let arrivals = arrivals.lock().unwrap();
    assert!(arrivals.len() > 1);
    assert!(
        arrivals
            .windows(2)
            .all(|pair| pair[1] - pair[0] >= Duration::from_secs(2))
    );
}
