//! The conformance suite.

use dlock_tests::block_on;
use dlock_tests::conformance::Deployment;
use dlock_tests::servers::ensemble::{Ensemble, Setup};
use dlock_tests::servers::mongodb::{MongoDb, keys};
use dlock_tests::servers::object::{ObjectServer, Service};

use crate::{connect, fence};

fn on_objects(server: &ObjectServer, service: Service) -> Deployment {
    Deployment::new(server.url())
        .proxied([server.port()], move |ports| service.url_at(ports[0]))
        // More would ask for thousands of writes a second, and fewer make each turn on a key long.
        .many_keys(40)
        .exempt("store::nothing_is_left", "objects are never deleted")
}

#[test]
#[ignore = "needs MinIO"]
fn minio() {
    let server = ObjectServer::start(Service::Minio);
    on_objects(&server, Service::Minio).run();
}

#[test]
#[ignore = "needs SeaweedFS"]
fn seaweedfs() {
    let server = ObjectServer::start(Service::SeaweedFs);
    let reason = "a write that loses a race takes seconds";
    on_objects(&server, Service::SeaweedFs)
        .exempt(
            "multi::many_keys_are_won_from_callers_of_single_keys",
            reason,
        )
        .exempt(
            "processes::they_never_overlap_and_their_fences_rise",
            reason,
        )
        .run();
}

#[test]
#[ignore = "needs Azurite"]
fn azurite() {
    let server = ObjectServer::start(Service::Azurite);
    on_objects(&server, Service::Azurite).run();
}

#[test]
#[ignore = "needs MongoDB"]
fn mongodb() {
    // `DLOCK_MEMBERS=3` needs a machine that has time to spare for the other two.
    let size = std::env::var("DLOCK_MEMBERS").map_or(1, |count| count.parse().unwrap());
    let set = MongoDb::start(Setup {
        size,
        stock: true,
        certs: None,
    });
    let (url, primary) = (set.url(), set.own_port(set.leader()));
    Deployment::new(set.url())
        .proxied([primary], |ports| MongoDb::url_at(ports[0]))
        .many_keys(50)
        .leftovers(move || {
            // A client that has been used sweeps as it closes.
            block_on(async {
                let sweeper = connect(&url).await;
                fence(&sweeper, "sweeper").await;
                sweeper.close().await;
            });
            let mut keys = keys(primary).unwrap();
            keys.retain(|key| key != "sweeper");
            keys
        })
        .run();
}
