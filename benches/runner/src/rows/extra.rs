//! Loads with no target, to show whether anything is out of line.

use protocol::{Load, Schedule, Store};

use super::steady::steady;
use super::{RUST_PEERS, Row, against_redisson, on, one_key, reading, semaphore};
use crate::comparison::Comparison;

pub fn rows() -> Vec<Row> {
    let scheduled = |schedule, tasks| {
        let load = Load {
            schedule,
            ..Load::fresh(tasks)
        };
        Comparison::new(Store::Redis, load, RUST_PEERS)
    };
    let long_keys = Comparison {
        key_bytes: 1000,
        ..on(Store::Redis, Load::fresh(256))
    };
    let row =
        |name, title, comparison: Comparison| comparison.row(format!("extra-{name}"), title, &[]);
    let evicting = |rate| {
        let row = steady(Store::EvictingRedis, rate, &[]);
        Row {
            name: format!("extra-{}", row.name),
            ..row
        }
    };
    vec![
        evicting(200),
        evicting(20_000),
        row(
            "long-keys",
            "256 tasks, fresh keys of 1,000 bytes",
            long_keys,
        ),
        row(
            "many-runtimes",
            "256 tasks on 8 runtimes",
            scheduled(Schedule::ManyRuntimes, 256),
        ),
        row(
            "bursts",
            "a burst of 512 tasks every 20 ms",
            scheduled(Schedule::Bursts, 512),
        ),
        row(
            "blocking",
            "`blocking_lock` on 16 threads",
            scheduled(Schedule::Blocking, 16),
        ),
        row("tls", "256 tasks", on(Store::TlsRedis, Load::fresh(256))),
        row(
            "relock",
            "1 task locking one key again and again",
            on(Store::Redis, one_key(1)),
        ),
        row(
            "hot",
            "one key, an empty body, 4 processes of 64 tasks",
            on(Store::Redis, one_key(64)).processes(4),
        ),
        row(
            "read-lock",
            "64 tasks reading fresh keys",
            against_redisson(reading(Load::fresh(64))),
        ),
        row(
            "semaphore",
            "64 tasks sharing 64 permits",
            against_redisson(semaphore(64)),
        ),
    ]
}
