//! `dlock run` under an interactive shell, on a terminal that util-linux's `script` provides.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use dlock_tests::process::{Signal, wait_until};

use crate::fleet::{FAMILY, Fleet, Running};

const READER: &str = r#"echo $$ > child; read line < /dev/tty; echo "$line" > answer"#;

struct Session<'a> {
    fleet: &'a Fleet,
    shell: Running,
}

impl<'a> Session<'a> {
    /// Starts a shell, in whose folder `job.sh` is `script`.
    fn start(fleet: &'a Fleet, script: &str) -> Self {
        fs::write(fleet.path("job.sh"), script).unwrap();
        let mut command = fleet.program("script");
        command
            .args(["-qfc", "exec bash --norc --noediting -i", "/dev/null"])
            .env("HISTFILE", "/dev/null")
            .stdin(Stdio::piped())
            .stdout(File::create(fleet.path("screen")).unwrap());
        Self {
            fleet,
            shell: Running::start(&mut command),
        }
    }

    fn press(&mut self, keys: &str) {
        let keyboard = self.shell.0.stdin.as_mut().unwrap();
        keyboard.write_all(keys.as_bytes()).unwrap();
    }

    fn screen(&self) -> String {
        fs::read_to_string(self.fleet.path("screen")).unwrap()
    }

    fn wait_for(&self, text: &str) {
        wait_until(text, || self.screen().contains(text));
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.screen());
        }
    }
}

/// Alone, in a pipeline and in a script.
const LAUNCHES: [&str; 3] = [
    "$DLOCK run job -- sh job.sh",
    "$DLOCK run job -- sh job.sh | cat",
    "sh -c '$DLOCK run job -- sh job.sh; echo went on > after'",
];

#[test]
#[ignore = "needs script and bash"]
fn the_command_reads_the_terminal_and_gives_it_back() {
    let fleet = Fleet::on_one_host();
    let mut session = Session::start(&fleet, READER);
    session.press("sh -c '$DLOCK run job -- sh job.sh; read line; echo $line > after'\n");
    fleet.process("child");
    session.press("first\nsecond\n");
    assert_eq!(
        [fleet.line("answer"), fleet.line("after")],
        ["first", "second"]
    );
}

#[test]
#[ignore = "needs script and bash"]
fn ctrl_c_ends_the_command_and_the_script_around_it() {
    for launch in LAUNCHES {
        // With and without asking for the terminal.
        for prelude in ["", "stty sane; "] {
            let fleet = Fleet::on_one_host();
            let mut session = Session::start(&fleet, &format!("{prelude}{FAMILY}"));
            session.press(&format!("{launch}\n"));
            let family = fleet.family();
            session.press("\x03");
            wait_until("the group to end", || {
                family.iter().all(|it| it.has_ended())
            });
            session.press("echo back > prompt\n");
            fleet.line("prompt");
            assert!(!fleet.path("after").exists(), "{prelude}{launch}");
        }
    }
}

#[test]
#[ignore = "needs script and bash"]
fn ctrl_z_suspends_and_fg_resumes() {
    for launch in LAUNCHES {
        for prelude in ["", "stty sane; "] {
            let fleet = Fleet::on_one_host();
            let pause = "mkfifo gate; echo $$ > started; read line < gate";
            let mut session = Session::start(&fleet, &format!("{prelude}{pause}; {READER}"));
            session.press(&format!("{launch}\n"));
            let child = fleet.process("started");
            session.press("\x1a");
            session.wait_for("Stopped");
            wait_until("the command to stop", || child.is_stopped());

            session.press("echo > gate & fg %1\n");
            fleet.process("child");
            session.press("resumed\n");
            assert_eq!(fleet.line("answer"), "resumed");
        }
    }
}

#[test]
#[ignore = "needs script and bash"]
fn a_stall_of_dlock_is_not_taken_for_ctrl_z() {
    let fleet = Fleet::on_one_host();
    let script = format!("stty sane; echo $PPID > dlock; {READER}");
    let mut session = Session::start(&fleet, &script);
    session.press("sh -c '$DLOCK run job --lease 20s -- sh job.sh; echo $? > after'\n");
    let (dlock, child) = (fleet.process("dlock"), fleet.process("child"));
    dlock.signal(Signal::STOP);
    wait_until("the command to stop", || child.is_stopped());
    dlock.signal(Signal::CONT);
    wait_until("the command to go on", || !child.is_stopped());
    session.press("typed\n");
    assert_eq!([fleet.line("answer"), fleet.line("after")], ["typed", "0"]);
}

#[test]
#[ignore = "needs script and bash"]
fn a_background_job_stops_for_input() {
    let fleet = Fleet::on_one_host();
    let mut session = Session::start(&fleet, READER);
    session.press("set -b; $DLOCK run job -- sh job.sh &\n");
    session.wait_for("Stopped");
    session.press("fg\nlate\n");
    assert_eq!(fleet.line("answer"), "late");
}

#[test]
#[ignore = "needs redis-server, script and bash"]
fn a_waiter_says_whom_it_waits_for() {
    let fleet = Fleet::on_redis();
    let holder = fleet.hold(&["job"]);
    let mut session = Session::start(&fleet, "");
    session.press("$DLOCK run job -- true\n");
    session.wait_for(r#"waiting: lock "job" is held by"#);
    session.wait_for(&format!("(pid {})", holder.process().0));
    fleet.wait_for_waiters("job", 1);
    session.press("\x03");
    fleet.wait_for_waiters("job", 0);
}
