//! What dlock costs besides its cycles. Each of these has its targets where it is measured.

use protocol::Store;

use super::Measure::{Cost, OnStore, Watch};
use super::{Row, names};
use crate::costs::{once, redis, stores};

pub fn rows() -> Vec<Row> {
    let row = |name: &str, title: &str, measure| Row {
        name: name.into(),
        title: title.into(),
        measure,
    };
    let mut rows = vec![
        row(
            "cost-command",
            "`dlock run KEY -- true`",
            Cost(redis::command),
        ),
        row("cost-reentry", "Re-entry", Cost(redis::reentry)),
        row(
            "cost-held",
            "100,000 locks held for three leases",
            Watch(redis::held),
        ),
        row("cost-million", "1,000,000 locks held", Cost(redis::million)),
        row(
            "cost-waiting",
            "10,000 tasks waiting on one key",
            Watch(redis::waiting),
        ),
        row("cost-idle", "An idle client", Watch(redis::idle)),
        row(
            "cost-once",
            "900 callers in 3 processes, one result that takes 0.5 s",
            Cost(once::shared),
        ),
        row(
            "cost-kept",
            "256 tasks reading kept results",
            Cost(once::read),
        ),
        row(
            "cost-expiry",
            "100,000 kept results that expire",
            Watch(once::expiry),
        ),
        row(
            "etcd-held",
            "etcd, 10,000 locks held",
            OnStore(Store::Etcd, stores::memory),
        ),
        row(
            "kubernetes-resign",
            "Kubernetes, from a resignation to the next leader",
            OnStore(Store::Kubernetes, stores::resign),
        ),
    ];
    // These come last, since one that runs out of time leaves its holds in the store.
    let crowded = [
        Store::Redis,
        Store::Postgres,
        Store::Mariadb,
        Store::Sqlite,
        Store::Etcd,
        Store::Zookeeper,
        Store::Minio,
        Store::Mongodb,
    ];
    rows.extend(crowded.map(|store| {
        let (name, title) = names(store);
        let title = format!("{title}, 5,000 holders of one key against 500");
        row(
            &format!("crowd-{name}"),
            &title,
            OnStore(store, stores::crowd),
        )
    }));
    rows
}
