//! Each store gives the replies that the rules give. `DLOCK_SCRIPTS` makes the runs longer.

use dlock::conformance::{Difference, Store, compare_with_rules};
use dlock_tests::record_store::{Abilities, TestRecords};
use dlock_tests::servers::ensemble::{Ensemble, Setup};
use dlock_tests::servers::kubernetes::Kubernetes;
use dlock_tests::servers::mongodb::MongoDb;
use dlock_tests::servers::object::{ObjectServer, Service};
use dlock_tests::servers::redis::{RedisConfig, RedisServer, RedlockNodes, with_parameters};
use dlock_tests::servers::sql::{Engine, SqlServer};
use dlock_tests::servers::zookeeper::ZooKeeper;

/// Where the stores differ on purpose. `docs/reference/rules.md` gives the reasons.
fn differences(scheme: &str) -> &'static [Difference] {
    use Difference::*;
    match scheme {
        "redlock" => &[NoMinHold, NoSemaphores],
        "etcd" => &[GrantsToWaiters, TellsEndOfValues],
        "zk" => &[GrantsToWaiters, NoMinHold],
        _ => &[],
    }
}

fn scripts() -> u64 {
    std::env::var("DLOCK_SCRIPTS").map_or(25, |count| count.parse().unwrap())
}

fn compare(url: &str) {
    let (scheme, _) = url.split_once(':').unwrap();
    compare_with_rules(&Store::url(url), differences(scheme), scripts());
}

fn compare_sql(engine: Engine) {
    let server = SqlServer::start(engine);
    compare(&with_parameters(&server.url(), "grace=0s"));
}

#[test]
fn records() {
    for abilities in [Abilities::FEWEST, Abilities::ALL] {
        compare_with_rules(&TestRecords::new(abilities).store(), &[], scripts());
    }
}

/// Its clients do not share their keys, so it grants what it should refuse.
#[test]
#[should_panic = "store: granted"]
fn a_store_that_departs_from_the_rules_is_found_out() {
    compare_with_rules(&Store::url("memory://"), &[], 5);
}

#[test]
fn sqlite() {
    compare_sql(Engine::Sqlite);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres() {
    compare_sql(Engine::Postgres);
}

#[test]
#[ignore = "needs MariaDB or MySQL"]
fn mysql() {
    compare_sql(Engine::MySql);
}

#[test]
#[ignore = "needs redis-server"]
fn redis() {
    let server = RedisServer::start();
    compare(&server.url());
}

#[test]
#[ignore = "needs redis-server"]
fn redlock() {
    let nodes = RedlockNodes::start(&RedisConfig::default(), 3);
    compare(&nodes.url());
}

#[cfg(feature = "etcd")]
#[test]
#[ignore = "needs etcd"]
fn etcd() {
    let server = dlock_tests::servers::etcd::Etcd::start(Setup::SINGLE);
    compare(&server.url());
}

#[test]
#[ignore = "needs MinIO"]
fn minio() {
    compare(&ObjectServer::start(Service::Minio).url());
}

#[test]
#[ignore = "needs SeaweedFS"]
fn seaweedfs() {
    compare(&ObjectServer::start(Service::SeaweedFs).url());
}

#[test]
#[ignore = "needs Azurite"]
fn azurite() {
    compare(&ObjectServer::start(Service::Azurite).url());
}

#[test]
#[ignore = "needs MongoDB"]
fn mongodb() {
    compare(&MongoDb::start(Setup::SINGLE).url());
}

#[test]
#[ignore = "needs kube-apiserver"]
fn kubernetes() {
    let cluster = Kubernetes::start(Setup::SINGLE);
    compare(&(cluster.url() + "&qps=1000"));
}

#[test]
#[ignore = "needs ZooKeeper"]
fn zookeeper() {
    let server = ZooKeeper::start(Setup::SINGLE);
    compare(&server.url());
}
