//! Signals, loss, and a `dlock` that is killed or frozen. The command never runs on without its lock.

use std::os::unix::process::ExitStatusExt;

use dlock_tests::process::{Signal, wait_until};

use crate::fleet::{DLOCK, FAMILY, Fleet, Process, Running};

#[test]
fn signals_reach_the_command() {
    for (signal, name) in [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::TERM, "TERM"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
    ] {
        let fleet = Fleet::on_one_host();
        let script = format!("trap 'exit 9' {name}; echo > ready; while :; do sleep 0.05; done");
        let running = fleet.start(&["job"], &script);
        fleet.line("ready");
        running.signal(signal);
        running.finish().expect(9);
    }
}

#[test]
fn an_interrupt_ends_background_processes_too() {
    let fleet = Fleet::on_one_host();
    let running = fleet.start(&["job"], FAMILY);
    let family = fleet.family();
    running.signal(Signal::INT);
    assert_eq!(running.finish().status.signal(), Some(Signal::INT.as_raw()));
    assert!(family.iter().all(|process| process.has_ended()));
}

#[test]
fn nohup_still_protects_the_command() {
    let fleet = Fleet::on_one_host();
    let script = "kill -HUP $PPID $$; echo survived";
    let words = [DLOCK, "run", "job", "--", "sh", "-c", script];
    let outcome = Running::start(fleet.program("nohup").args(words)).finish();
    assert_eq!(outcome.expect(0).stdout, "survived\n");
}

#[test]
fn a_killed_dlock_takes_the_whole_group_with_it() {
    let fleet = Fleet::on_one_host();
    let running = fleet.start(&["job"], &format!("trap '' TERM HUP; {FAMILY}"));
    let family = fleet.family();
    running.signal(Signal::KILL);
    wait_until("the group to end", || {
        family.iter().all(|it| it.has_ended())
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_forced_unlock_kills_the_whole_group() {
    let fleet = Fleet::on_redis();
    let running = fleet.start(
        &["job", "--lease", "6s"],
        &format!("trap '' TERM; {FAMILY}"),
    );
    let family = fleet.family();
    fleet.call(&["unlock", "job"]).expect(0);
    running.finish().complains(75, "no longer has it");
    assert!(family.iter().all(|process| process.has_ended()));
}

#[test]
#[ignore = "needs redis-server"]
fn a_silent_store_kills_the_whole_group() {
    let fleet = Fleet::on_redis();
    let running = fleet.start(&["job", "--lease", "3s"], FAMILY);
    let family = fleet.family();
    fleet.redis().process().freeze();
    running.finish().complains(75, "lease ran out");
    assert!(family.iter().all(|process| process.has_ended()));
}

#[test]
fn a_lock_that_ends_as_its_command_starts_hangs_nothing() {
    let fleet = Fleet::on_one_host();
    for millis in 1..20 {
        let max_hold = format!("{millis}ms");
        let running = fleet.start(&[&max_hold, "--max-hold", &max_hold], "sleep 300");
        running.finish().complains(75, "max_hold");
    }
}

#[test]
fn grace_gives_a_warning_before_the_kill() {
    let fleet = Fleet::on_one_host();
    let script = "trap 'echo warned' TERM; while :; do sleep 0.05; done";
    let running = fleet.start(&["job", "--max-hold", "5s", "--grace", "5s"], script);
    assert_eq!(
        running.finish().complains(75, "max_hold").stdout,
        "warned\n"
    );
}

/// Runs [`FAMILY`], and freezes `dlock` once it has shown that it is past starting it.
fn start_and_freeze(fleet: &Fleet, words: &[&str]) -> (Running, [Process; 2]) {
    let script = format!("trap 'echo > heard' WINCH; {FAMILY}; wait");
    let running = fleet.start(words, &script);
    let family = fleet.family();
    running.signal(Signal::WINCH);
    fleet.line("heard");
    running.signal(Signal::STOP);
    (running, family)
}

#[test]
fn a_frozen_dlock_freezes_the_group_when_its_lock_ends_early() {
    let fleet = Fleet::on_one_host();
    let (running, family) = start_and_freeze(&fleet, &["job", "--lease", "1h", "--max-hold", "8s"]);
    wait_until("the group to stop", || {
        family.iter().all(|it| it.is_stopped())
    });
    running.signal(Signal::CONT);
    running.finish().complains(75, "max_hold");
    assert!(family.iter().all(|process| process.has_ended()));
}

#[test]
#[ignore = "needs redis-server"]
fn a_frozen_dlock_freezes_the_group_and_kills_it_after_a_loss() {
    let fleet = Fleet::on_redis();
    let (running, family) = start_and_freeze(&fleet, &["job", "--lease", "10s"]);

    let successor = fleet.hold(&["job"]);
    assert!(family.iter().all(|process| process.is_stopped()));
    running.signal(Signal::CONT);
    running.finish().complains(75, "lost");
    assert!(family.iter().all(|process| process.has_ended()));
    assert_eq!(
        fleet.json(&["show", "job"])["holders"][0]["pid"],
        successor.process().0
    );
}
