//! Tasks that lock one fresh key after another, around an empty body.
//!
//! A target that is no round number keeps the lead that 0.1.0 had, less a tenth.

use protocol::{Library, Load, Store};

use super::{Row, names, on};
use crate::comparison::Target::{self, *};
use crate::text::number;

pub fn rows() -> Vec<Row> {
    let main = [
        (Store::Redis, &[1, 8, 64, 256, 1024][..]),
        (Store::Valkey, &[1, 256]),
    ];
    let mut rows = Vec::new();
    for (store, counts) in main {
        for &tasks in counts {
            let times = if tasks == 1 { 1.5 } else { 2.0 };
            rows.push(fresh(store, tasks, &[Speed(times), ClientCpu]));
        }
    }
    let others = [
        (Store::DistantRedis, 1, 1.55),
        (Store::DistantRedis, 256, 2.0),
        (Store::Redlock, 256, 3.2),
        (Store::Replica, 256, 2.0),
        (Store::Cluster, 256, 6.13),
        (Store::Postgres, 1, 0.9),
        (Store::Postgres, 64, 2.89),
        (Store::Mariadb, 1, 0.9),
        (Store::Mariadb, 64, 2.0),
        (Store::Sqlite, 1, 0.9),
        (Store::Sqlite, 64, 7.67),
        (Store::Etcd, 1, 1.08),
        (Store::Etcd, 64, 3.72),
        (Store::Zookeeper, 1, 4.19),
        (Store::Zookeeper, 64, 5.15),
        (Store::Kubernetes, 1, 1.0),
        (Store::Minio, 1, 1.0),
        (Store::Mongodb, 1, 1.0),
        (Store::Mongodb, 64, 2.0),
    ];
    rows.extend(others.map(|(store, tasks, times)| fresh(store, tasks, &[Speed(times)])));
    rows
}

fn fresh(store: Store, tasks: u64, targets: &[Target]) -> Row {
    let name = match store {
        Store::Redis => format!("fresh-{tasks}"),
        _ => format!("{}-{tasks}", names(store).0),
    };
    let plural = if tasks == 1 { "" } else { "s" };
    let title = format!("{} task{plural} back to back", number(tasks as f64));
    let advisory = (store == Store::Postgres).then_some(Library::Advisory);
    on(store, Load::fresh(tasks))
        .beside(advisory)
        .row(name, title, targets)
}
