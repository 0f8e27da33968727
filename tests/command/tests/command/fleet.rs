//! Runs the command against one store, in a scratch folder, and watches the processes that it starts.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use dlock_tests::process::{Signal, wait_until};
use dlock_tests::servers::redis::RedisServer;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const DLOCK: &str = env!("CARGO_BIN_EXE_dlock-under-test");

/// A script that starts a grandchild, writes both ids, and waits. Both end by themselves in time.
pub const FAMILY: &str = "sleep 300 & echo $! > grandchild; echo $$ > child; wait";

pub struct Fleet {
    pub url: String,
    redis: Option<RedisServer>,
    folder: TempDir,
}

impl Fleet {
    pub fn on_redis() -> Self {
        let redis = RedisServer::start();
        let mut fleet = Self::at(&redis.url());
        fleet.redis = Some(redis);
        fleet
    }

    pub fn on_sqlite() -> Self {
        let mut fleet = Self::at("");
        fleet.url = format!("sqlite://{}", fleet.path("locks.db").display());
        fleet
    }

    /// For tests that are not about the store: a new file that grants at once.
    pub fn on_one_host() -> Self {
        let mut fleet = Self::on_sqlite();
        fleet.url += "?grace=0s";
        fleet
    }

    pub fn at(url: &str) -> Self {
        Self {
            url: url.into(),
            redis: None,
            folder: TempDir::new().unwrap(),
        }
    }

    pub fn redis(&self) -> &RedisServer {
        self.redis.as_ref().expect("a fleet on Redis")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A program that runs in the folder, with `$DLOCK` and `DLOCK_URL` set, and with every signal's
    /// default action, whatever the tests inherited.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new("env");
        command
            .args(["--default-signal", program])
            .current_dir(&self.folder)
            .env("DLOCK", DLOCK)
            .env("DLOCK_URL", &self.url)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn dlock(&self, words: &[&str]) -> Command {
        let mut command = self.program(DLOCK);
        command.args(words);
        command
    }

    /// Runs `dlock` to its end.
    pub fn call(&self, words: &[&str]) -> Outcome {
        Running::start(&mut self.dlock(words)).finish()
    }

    pub fn json(&self, words: &[&str]) -> Value {
        let outcome = self.call(&[words, &["--json"]].concat());
        serde_json::from_str(&outcome.expect(0).stdout).unwrap()
    }

    /// Starts `dlock run WORDS -- sh -c SCRIPT`.
    pub fn start(&self, words: &[&str], script: &str) -> Running {
        Running::start(
            self.dlock(&["run"])
                .args(words)
                .args(["--", "sh", "-c", script]),
        )
    }

    /// Starts a holder, and returns once it has the lock.
    pub fn hold(&self, words: &[&str]) -> Running {
        let holder = self.start(words, "echo $DLOCK_FENCE > holding; exec sleep 300");
        self.line("holding");
        fs::rename(self.path("holding"), self.path("fence")).unwrap();
        holder
    }

    /// Waits for a script to write a line to this file.
    pub fn line(&self, name: &str) -> String {
        let read = || fs::read_to_string(self.path(name)).unwrap_or_default();
        wait_until(&format!("a line in {name}"), || read().ends_with('\n'));
        read().trim_end().into()
    }

    /// Waits for a script to write a process id to this file.
    pub fn process(&self, name: &str) -> Process {
        Process(self.line(name).parse().unwrap())
    }

    /// The processes of [`FAMILY`].
    pub fn family(&self) -> [Process; 2] {
        let family = [self.process("child"), self.process("grandchild")];
        assert!(family.iter().all(|process| !process.has_ended()));
        family
    }

    pub fn wait_for_waiters(&self, key: &str, count: usize) {
        wait_until("waiters", || self.json(&["show", key])["waiters"] == count);
    }
}

/// A child of the test, killed if the test ends first.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        self.process().signal(signal);
    }

    pub fn process(&self) -> Process {
        Process(self.0.id())
    }

    /// Waits for it. Its output must fit in a pipe.
    pub fn finish(mut self) -> Outcome {
        wait_until("the command to end", || {
            self.0.try_wait().unwrap().is_some()
        });
        fn text(pipe: Option<impl Read>) -> String {
            pipe.map_or_else(String::new, |pipe| std::io::read_to_string(pipe).unwrap())
        }
        Outcome {
            status: self.0.wait().unwrap(),
            stdout: text(self.0.stdout.take()),
            stderr: text(self.0.stderr.take()),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status.code(), Some(status), "{self:?}");
        self
    }

    #[track_caller]
    pub fn complains(self, status: i32, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{self:?}");
        self.expect(status)
    }
}

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn signal(self, signal: Signal) {
        kill_process(Pid::from_raw(self.0 as i32).unwrap(), signal).unwrap();
    }

    fn state(self) -> Option<char> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0)).ok()?;
        stat.rsplit_once(") ")?.1.chars().next()
    }

    pub fn has_ended(self) -> bool {
        matches!(self.state(), None | Some('Z' | 'X'))
    }

    pub fn is_stopped(self) -> bool {
        self.state() == Some('T')
    }
}
