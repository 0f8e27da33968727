//! Object storage and MongoDB, on real servers. Every client has a dummy key and a loopback address.

mod conformance;
mod fake_bucket;
mod mongodb;
mod object;

use dlock::Client;

async fn connect(url: &str) -> Client {
    Client::connect(url).await.unwrap()
}

/// What is wrong with a URL, which is found with no I/O.
#[track_caller]
fn complaint(url: &str) -> String {
    Client::builder(url).connect_lazy().unwrap_err().to_string()
}

async fn refusal(url: &str) -> String {
    Client::connect(url).await.unwrap_err().to_string()
}

async fn is_free(client: &Client, key: &str) -> bool {
    client.mutex(key).try_lock().await.unwrap().is_some()
}

/// Takes the key once, and tells with which fence.
async fn fence(client: &Client, key: &str) -> u64 {
    let guard = client.mutex(key).lock().await.unwrap();
    let fence = guard.fence();
    guard.unlock().await.unwrap();
    fence
}

async fn weaknesses(client: &Client) -> Vec<&'static str> {
    let findings = client.check().await.unwrap().into_iter();
    Vec::from_iter(findings.filter(|it| it.is_weakness).map(|it| it.code))
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{text}");
}
