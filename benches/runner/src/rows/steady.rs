//! Calls that arrive by themselves, as a server's requests do. Each locks a fresh key around a 1 ms sleep.

use protocol::{Body, Library, Load, Store};

use super::{RUST_PEERS, Row, names, on};
use crate::comparison::Target::{self, *};
use crate::comparison::{Comparison, Demand};
use crate::text::number;

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for store in [Store::Redis, Store::Valkey] {
        for (rate, part) in [(200, 0.65), (2000, 0.55), (20_000, 0.5)] {
            rows.push(steady(store, rate, &[AddedTime(part), P99, AddedCpu(1.2)]));
        }
    }
    let mut add = |stores: &[Store], rates: &[u32], targets: &[Target]| {
        for &store in stores {
            rows.extend(rates.iter().map(|&rate| steady(store, rate, targets)));
        }
    };
    add(&[Store::EvictingRedis], &[2000], &[]);
    add(
        &[Store::DistantRedis, Store::Replica],
        &[200, 2000, 20_000],
        &[AddedTime(0.55)],
    );
    add(
        &[Store::Postgres, Store::Mariadb],
        &[200, 2000],
        &[AddedTime(0.65), AddedCpu(1.2)],
    );
    add(&[Store::Etcd, Store::Zookeeper], &[200], &[AddedTime(0.6)]);

    let http = Comparison {
        demand: Demand::Http,
        ..Comparison::new(Store::Redis, pausing(512), RUST_PEERS)
    };
    let title = "an axum handler over HTTP, the most requests with a p99 under 10 ms";
    rows.push(
        http.beside(Some(Library::NoLock))
            .row("http", title, &[GapClosed(0.5)]),
    );
    rows
}

pub fn steady(store: Store, rate: u32, targets: &[Target]) -> Row {
    let name = match store {
        Store::Redis => format!("steady-{rate}"),
        _ => format!("{}-steady-{rate}", names(store).0),
    };
    let comparison = Comparison {
        demand: Demand::Steady(rate),
        ..on(store, pausing(if rate > 2000 { 64 } else { 16 }))
    };
    // A median needs calls enough, and a p99 more.
    let has_p99 = targets.iter().any(|target| matches!(target, P99));
    let stretch = if rate < 2000 {
        2 + u32::from(has_p99)
    } else {
        1
    };
    let title = format!("{} calls a second", number(rate.into()));
    comparison.stretch(stretch).row(name, title, targets)
}

fn pausing(tasks: u64) -> Load {
    Load {
        body: Body::Pause,
        ..Load::fresh(tasks)
    }
}
