//! A store that goes quiet or forgets. The command never runs beside its successor.

use std::thread::sleep;
use std::time::Duration;

use dlock::backend::DEFAULT_GRACE;
use dlock_tests::process::{Signal, wait_until};

use crate::fleet::{FAMILY, Fleet, Process};

fn has_stopped(process: &Process) -> bool {
    process.is_stopped() || process.has_ended()
}

#[test]
#[ignore = "needs redis-server"]
fn a_command_is_frozen_while_in_doubt_unless_it_is_to_continue() {
    let fleet = Fleet::on_redis();
    let _fenced = fleet.start(
        &["fenced", "--lease", "1h", "--on-doubt", "continue"],
        "echo $$ > fenced; exec sleep 300",
    );
    let running = fleet.start(&["job", "--lease", "1h"], FAMILY);
    let (family, fenced) = (fleet.family(), fleet.process("fenced"));

    fleet.redis().process().freeze();
    wait_until("the group to stop", || {
        family.iter().all(|it| it.is_stopped())
    });
    sleep(DEFAULT_GRACE);
    assert!(!has_stopped(&fenced));

    fleet.redis().process().thaw();
    wait_until("the group to go on", || !family.iter().any(has_stopped));
    family[1].signal(Signal::TERM);
    running.finish().expect(0);
}

#[test]
#[ignore = "needs redis-server"]
fn after_a_wipe_a_command_stops_before_the_next_starts_even_if_dlock_is_frozen() {
    let fleet = Fleet::on_redis();
    let running = fleet.start(&["job", "--lease", "1h"], FAMILY);
    let family = fleet.family();
    running.signal(Signal::STOP);
    fleet.redis().call::<()>(&["FLUSHALL"]);

    let _successor = fleet.hold(&["job"]);
    assert!(family.iter().all(|process| process.is_stopped()));
    running.signal(Signal::CONT);
    running.finish().complains(75, "no longer has it");
    assert!(family.iter().all(|process| process.has_ended()));
}

#[test]
#[ignore = "needs redis-server"]
fn unlock_returns_once_the_command_has_stopped_unless_told_not_to_wait() {
    let fleet = Fleet::on_redis();
    let running = fleet.start(&["job", "--lease", "1h"], FAMILY);
    let family = fleet.family();
    running.signal(Signal::STOP);
    fleet.call(&["unlock", "job"]).expect(0);
    // A stop takes effect only when its process is next scheduled.
    sleep(Duration::from_millis(100));
    assert!(family.iter().all(has_stopped));

    // A call that waited out this grace period would not end within the tests' patience.
    let _holder = fleet.hold(&["other", "--lease", "1h"]);
    let patient_url = format!("{}?grace=1m", fleet.url);
    fleet
        .call(&["unlock", "other", "--no-wait", "--url", &patient_url])
        .expect(0);
    assert_eq!(
        fleet.json(&["show", "other"])["holders"],
        serde_json::json!([])
    );
}

#[test]
fn a_command_ends_once_a_rival_has_got_in_through_a_removed_sqlite_log() {
    let fleet = Fleet::on_sqlite();
    // This leaves the marker in the main file, where it outlives the log.
    fleet.start(&["job"], "true").finish().expect(0);
    let holder = fleet.hold(&["job", "--lease", "1h"]);
    // Or it could save its hold from the log that it still has open.
    holder.signal(Signal::STOP);
    for name in ["locks.db-wal", "locks.db-shm"] {
        std::fs::remove_file(fleet.path(name)).unwrap();
    }
    let _rival = fleet.hold(&["job"]);
    holder.signal(Signal::CONT);
    holder.finish().complains(75, "no longer has it");
}
