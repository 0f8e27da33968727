//! The Kubernetes store, on a real API server. Every client logs in by a kubeconfig that its test wrote.

mod client_go;
mod conformance;
mod leases;
mod load;
mod login;

use std::sync::LazyLock;

use dlock::{Client, Error};
use dlock_tests::servers::ensemble::Setup;
use dlock_tests::servers::kubernetes::Kubernetes;

/// Shared, so each test has keys of its own.
static CLUSTER: LazyLock<Kubernetes> = LazyLock::new(|| Kubernetes::start(Setup::SINGLE));

async fn connect() -> Client {
    Client::connect(CLUSTER.url()).await.unwrap()
}

/// A field of a Lease, by its JSONPath.
fn field(lease: &str, path: &str) -> String {
    CLUSTER.kubectl(&[
        "get",
        "lease",
        lease,
        &format!("--output=jsonpath={{{path}}}"),
    ])
}

async fn is_free(client: &Client, key: &str) -> bool {
    let guard = client.mutex(key).try_lock().await.unwrap();
    guard.is_some()
}

/// Returns the message.
#[track_caller]
fn assert_refusal<T: std::fmt::Debug>(outcome: Result<T, Error>, cause: &str) -> String {
    let error = outcome.expect_err(cause);
    assert!(
        matches!(error, Error::Config { .. }) && error.to_string().contains(cause),
        "{cause}: {error:?}"
    );
    format!("{error:?}")
}
