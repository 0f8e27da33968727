//! The conformance suite, with only the manual's Role.

use std::sync::Arc;

use dlock::Client;
use dlock_tests::block_on;
use dlock_tests::conformance::Deployment;
use dlock_tests::servers::ensemble::Setup;
use dlock_tests::servers::kubernetes::{Kubernetes, USER};

/// Sixteen cases at a time share three clients.
const RATE: &str = "&qps=1000";

#[test]
#[ignore = "needs kube-apiserver"]
fn kubernetes() {
    let cluster = Arc::new(Kubernetes::start(Setup::SINGLE));
    let (linked, listed) = (cluster.clone(), cluster.clone());
    Deployment::new(cluster.url() + RATE)
        .proxied([cluster.port], move |ports| {
            linked.url_at(USER, ports[0]) + RATE
        })
        // More would ask for thousands of writes a second.
        .many_keys(20)
        .leftovers(move || {
            // A client sweeps as it closes, which is sooner than an open one would.
            block_on(async {
                let sweeper = Client::connect(listed.url() + RATE).await.unwrap();
                drop(sweeper.mutex("sweeper").lock().await.unwrap());
                sweeper.close().await;
            });
            let mut leases = listed.leases();
            leases.retain(|name| name != "sweeper" && name != "fences.dlock");
            leases
        })
        .run();
}
