//! `dlock run`: exclusion, waiting, and what passes to and from the command.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use dlock_tests::process::{Signal, free_port};

use crate::fleet::{Fleet, Running};

#[test]
#[ignore = "needs redis-server"]
fn twenty_racing_shells_lose_no_update_on_redis() {
    race_twenty_shells(&Fleet::on_redis());
}

#[test]
fn twenty_racing_shells_lose_no_update_on_a_new_sqlite_file() {
    race_twenty_shells(&Fleet::on_sqlite());
}

fn race_twenty_shells(fleet: &Fleet) {
    fs::write(fleet.path("count"), "0\n").unwrap();
    let script = r#"for round in 1 2; do
        "$DLOCK" run count -- sh -c '
            read count < count; sleep 0.01; echo $((count + 1)) > count
            echo $DLOCK_FENCE >> fences' || exit
    done"#;
    let shell = |_| Running::start(fleet.program("sh").args(["-c", script]));
    for shell in (0..20).map(shell).collect::<Vec<_>>() {
        shell.finish().expect(0);
    }
    assert_eq!(fleet.line("count"), "40");
    let fences = fleet.line("fences");
    let fences: Vec<u64> = fences.lines().map(|it| it.parse().unwrap()).collect();
    assert!(fences.is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(fleet.json(&["list"]), serde_json::json!([]));
}

#[test]
fn a_busy_lock_runs_nothing() {
    let fleet = Fleet::on_sqlite();
    let holder = fleet.hold(&["job"]);
    let attempt = |words: &[&str]| fleet.start(words, "touch ran").finish();
    let pid = format!("(pid {})", holder.process().0);
    attempt(&["job", "-n"]).complains(1, &pid);
    attempt(&["job", "-w", "0.2", "-E", "42"]).complains(42, &pid);
    assert_eq!(
        attempt(&["job", "--wait", "100ms", "-E", "0"])
            .expect(0)
            .stderr,
        ""
    );
    assert!(!fleet.path("ran").exists());
}

#[test]
#[ignore = "needs redis-server"]
fn a_waiter_gets_its_turn_or_leaves_on_a_signal() {
    let fleet = Fleet::on_redis();
    let holder = fleet.hold(&["job"]);
    let leaver = fleet.start(&["job"], "echo ran");
    let stayer = fleet.start(&["job"], "echo ran");
    fleet.wait_for_waiters("job", 2);

    leaver.signal(Signal::TERM);
    assert_eq!(leaver.finish().expect(143).stdout, "");
    holder.signal(Signal::TERM);
    let outcome = stayer.finish().expect(0);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("ran\n", ""));
}

#[test]
#[ignore = "needs redis-server"]
fn a_long_wait_is_reported_once_without_a_terminal() {
    let fleet = Fleet::on_redis();
    let holder = fleet.hold(&["job", "--note", "deploy 42"]);
    let quiet = fleet.start(&["job", "-E", "0"], "true");
    fleet.wait_for_waiters("job", 1);
    let mut waiter = fleet.dlock(&["run", "job", "--", "true"]);
    let waiter = Running::start(waiter.stderr(fs::File::create(fleet.path("log")).unwrap()));

    let report = fleet.line("log");
    let pid = format!("(pid {})", holder.process().0);
    for part in ["still waiting", &pid, "deploy 42"] {
        assert!(report.contains(part), "{report}");
    }
    holder.signal(Signal::TERM);
    waiter.finish().expect(0);
    assert_eq!(fleet.line("log"), report);
    assert_eq!(quiet.finish().expect(0).stderr, "");
}

#[test]
fn only_a_killed_command_keeps_its_key_for_the_lock_delay() {
    let fleet = Fleet::on_one_host();
    let state_after = |key: &str, words: &[&str], script: &str, status: i32| {
        let words = [&[key, "--lock-delay", "25s"], words].concat();
        fleet.start(&words, script).finish().expect(status);
        fleet.json(&["show", key])["holders"][0]["state"].clone()
    };
    assert!(state_after("failed", &[], "exit 3", 3).is_null());
    assert_eq!(state_after("killed", &[], "kill -KILL $$", 137), "delay");
    assert_eq!(
        state_after("hung", &["--max-hold", "1s"], "sleep 300", 75),
        "delay"
    );
    fleet.start(&["killed", "-n"], "true").finish().expect(1);
}

#[test]
#[ignore = "needs redis-server"]
fn once_runs_until_one_attempt_succeeds() {
    let fleet = Fleet::on_redis();
    let words = ["cron", "--once", "1h"];
    let tick = |script| fleet.start(&words, script);
    assert_eq!(
        tick("echo failed; exit 3").finish().expect(3).stdout,
        "failed\n"
    );

    let killed = fleet.hold(&[&words[..], &["--lock-delay", "0"]].concat());
    let heirs = [(); 2].map(|()| tick("echo ran"));
    fleet.wait_for_waiters("cron", 2);
    killed.signal(Signal::TERM);
    let outputs = heirs.map(|heir| heir.finish().expect(0).stdout);
    assert_eq!(outputs.concat(), "ran\n");

    assert_eq!(tick("echo again").finish().expect(0).stdout, "");
    assert_eq!(fleet.json(&["show", "cron"])["holders"][0]["state"], "done");
    fleet.call(&["unlock", "cron"]).expect(0);
    assert_eq!(tick("echo again").finish().expect(0).stdout, "again\n");
}

#[test]
fn min_hold_outlives_the_process() {
    let fleet = Fleet::on_sqlite();
    let tick = || {
        fleet
            .start(&["cron", "--min-hold", "1h"], "echo ran")
            .finish()
    };
    assert_eq!(tick().expect(0).stdout, "ran\n");
    assert_eq!(tick().expect(1).stdout, "");
}

#[test]
#[ignore = "needs redis-server"]
fn readers_and_permits_share() {
    let fleet = Fleet::on_redis();
    let _readers = [0, 1].map(|_| fleet.hold(&["data", "--shared"]));
    fleet.start(&["data", "-n"], "true").finish().expect(1);
    let _permits = [0, 1].map(|_| fleet.hold(&["pool", "--permits", "2"]));
    fleet
        .start(&["pool", "--permits", "2", "-n"], "true")
        .finish()
        .expect(1);
}

#[test]
fn the_lock_covers_what_the_command_leaves_running() {
    let fleet = Fleet::on_sqlite();
    let script = r#"(
        while kill -0 $$ 2> /dev/null; do sleep 0.02; done; sleep 0.2
        "$DLOCK" run job -n -- true; echo $? > attempt
    ) & exit 3"#;
    fleet.start(&["job"], script).finish().expect(3);
    assert_eq!(fleet.line("attempt"), "1");
}

#[test]
fn input_output_arguments_and_environment_pass_through() {
    let fleet = Fleet::on_one_host();
    let script =
        r#"cat; echo "$DLOCK_KEY $1" >&2; printf %s "$2" > bytes; test "$DLOCK_FENCE" -gt 0"#;
    let mut command = fleet.dlock(&["run", "a $(key)", "--", "sh", "-c", script, "sh", "--wait"]);
    command
        .arg(OsStr::from_bytes(b"\xff"))
        .stdin(Stdio::piped());
    let mut running = Running::start(&mut command);
    running.0.stdin.take().unwrap().write_all(b"input").unwrap();
    let outcome = running.finish().expect(0);
    assert_eq!(
        (&*outcome.stdout, &*outcome.stderr),
        ("input", "a $(key) --wait\n")
    );
    assert_eq!(fs::read(fleet.path("bytes")).unwrap(), b"\xff");
}

#[test]
fn the_exit_status_is_the_commands() {
    let fleet = Fleet::on_one_host();
    let outcome = |script| fleet.start(&["job", "--lock-delay", "0"], script).finish();
    outcome("exit 7").expect(7);
    outcome("kill -KILL $$").expect(137);
    assert_eq!(
        outcome("kill -INT $$").status.signal(),
        Some(Signal::INT.as_raw())
    );
    fleet
        .call(&["run", "job", "--", "./absent"])
        .complains(127, "./absent");
    fs::write(fleet.path("data"), "").unwrap();
    fleet
        .call(&["run", "job", "--", "./data"])
        .complains(126, "./data");
}

#[test]
fn durations_are_read_as_people_type_them() {
    let fleet = Fleet::on_sqlite();
    for (key, typed) in [("a", "5M"), ("b", " 300 "), ("c", "4m 60s")] {
        let words = [key, "--lease", "5s", "--min-hold", typed, "-w", "Forever"];
        fleet.start(&words, "true").finish().expect(0);
        let left = fleet.json(&["show", key])["holders"][0]["lease_left_ms"].as_u64();
        assert!((200_000..=301_000).contains(&left.unwrap()), "{typed}");
    }
}

#[test]
fn bad_input_runs_nothing() {
    let fleet = Fleet::on_one_host();
    let nobody = format!("redis://:hunter2@127.0.0.1:{}", free_port());
    for (words, status, complaint) in [
        (&[""][..], 64, "key"),
        (&["job", "--wait", "soon"], 64, "--wait"),
        (&["job", "-n", "--wait", "1s"], 64, "--wait"),
        (&["job", "--once", "1h", "--shared"], 64, "--once"),
        (&["job", "--once", "0"], 78, "366 days"),
        (&["job", "--lease", "1ms"], 78, "lease"),
        (&["job", "--url", "memory://"], 78, "exclude nobody"),
        (&["job", "--url", " MEMORY://named"], 78, "exclude nobody"),
        (&["job", "--note", &"n".repeat(257)], 78, "256"),
        (&["job", "--wait", &nobody], 64, "--url"),
        (&["job", "--url", ""], 78, "DLOCK_URL"),
        (&["job", "--url", "ftp://:hunter2@127.0.0.1"], 78, "ftp"),
        (&["job", "--url", &nobody], 69, "unavailable"),
        (
            &["job", "--url", &nobody, "--wait", "300ms"],
            69,
            "unavailable",
        ),
    ] {
        let outcome = fleet
            .start(words, "touch ran")
            .finish()
            .complains(status, complaint);
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
    }
    assert!(!fleet.path("ran").exists());
}
