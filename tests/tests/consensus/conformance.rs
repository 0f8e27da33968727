//! The whole conformance suite, on each store.

use dlock_tests::conformance::{Deployment, Feature};
use dlock_tests::servers::ensemble::Setup;
use dlock_tests::servers::zookeeper::ZooKeeper;

use crate::support::Store;

fn deployment<S: Store>() -> Deployment {
    let store = S::start(Setup::SINGLE);
    // A JVM's first requests are slow.
    dlock_tests::block_on(async {
        let client = crate::support::connect(&store.url()).await;
        client
            .mutex("warm-up")
            .lock()
            .await
            .unwrap()
            .unlock()
            .await
            .unwrap();
        client.close().await;
    });
    Deployment::new(store.url())
        .proxied([store.members()[0].port], |ports| S::url_at(ports[0]))
        .leftovers(move || {
            let mut names = store.contents();
            // At most one for each lease, whatever the number of keys.
            names.retain(|name| !name.starts_with("lock:%lease-"));
            names
        })
}

#[cfg(feature = "etcd")]
#[test]
#[ignore = "needs etcd"]
fn etcd() {
    deployment::<dlock_tests::servers::etcd::Etcd>().run();
}

#[test]
#[ignore = "needs ZooKeeper"]
fn zookeeper() {
    deployment::<ZooKeeper>()
        .unsupported([Feature::MinHold])
        .run();
}
