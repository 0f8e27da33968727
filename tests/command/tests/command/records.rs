//! The command on stores that expire nothing themselves.

use std::thread::sleep;
use std::time::Duration;

use dlock_tests::process::Signal;
use dlock_tests::servers::ensemble::{Ensemble, Setup};
use dlock_tests::servers::kubernetes::Kubernetes;
use dlock_tests::servers::mongodb::MongoDb;
use dlock_tests::servers::object::{ObjectServer, Service};

use crate::fleet::Fleet;

/// No process here watches the key for a lease, so only the store's clock can show that the holder is dead.
fn one_try_gets_past_a_dead_holder(url: &str) {
    let fleet = Fleet::at(url);
    let report = fleet.call(&["check"]).expect(0).stdout;
    assert!(report.contains("A real lock was taken"), "{report}");

    let holder = fleet.hold(&["cron", "--lease", "3s"]);
    fleet.start(&["cron", "-n"], "true").finish().expect(1);
    assert_eq!(fleet.json(&["list"])[0]["key"], "cron");
    holder.signal(Signal::KILL);
    // The lease, the lock delay, and the uncertainty of the store's times.
    sleep(Duration::from_secs(3 + 3 + 4));

    let next = fleet.start(&["cron", "-n"], "echo $DLOCK_FENCE");
    let fence = |text: &str| text.trim().parse::<u64>().unwrap();
    assert!(fence(&next.finish().expect(0).stdout) > fence(&fleet.line("fence")));
}

#[test]
#[ignore = "needs MinIO"]
fn on_s3() {
    one_try_gets_past_a_dead_holder(&ObjectServer::start(Service::Minio).url());
}

#[test]
#[ignore = "needs Azurite"]
fn on_azure() {
    one_try_gets_past_a_dead_holder(&ObjectServer::start(Service::Azurite).url());
}

#[test]
#[ignore = "needs MongoDB"]
fn on_mongodb() {
    one_try_gets_past_a_dead_holder(&MongoDb::start(Setup::SINGLE).url());
}

#[test]
#[ignore = "needs kube-apiserver"]
fn on_kubernetes() {
    one_try_gets_past_a_dead_holder(&Kubernetes::start(Setup::SINGLE).url());
}
