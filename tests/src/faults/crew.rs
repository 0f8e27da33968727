//! The worker processes, as the runner sees them.

use std::io::{self, PipeReader, PipeWriter};
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::history::Clock;
use super::worker::{CALM, FINISHED};
use super::{Run, Safeguard, Violation};
use crate::process::{PATIENCE, Server, libfaketime};

#[derive(Clone, Copy, Debug)]
pub enum WorkerFault {
    Kill,
    Pause,
}

#[derive(Debug)]
pub struct Crew<'a> {
    run: &'a Run,
    clock: Clock,
    counters: PathBuf,
    members: Vec<Member>,
    rng: Mutex<fastrand::Rng>,
}

/// A worker, and those that replace it when it is killed.
#[derive(Debug)]
struct Member {
    process: Server,
    url: String,
    history: PipeWriter,
}

impl<'a> Crew<'a> {
    /// Starts a worker for each URL. Their histories end when the crew is dropped.
    pub fn start(
        run: &'a Run,
        clock: Clock,
        counters: PathBuf,
        urls: impl Iterator<Item = String>,
    ) -> (Self, Vec<PipeReader>) {
        let member = |url| {
            let (reader, history) = io::pipe().expect("make a pipe");
            let process = Server::new("a worker");
            let member = Member {
                process,
                url,
                history,
            };
            (member, reader)
        };
        let (members, histories) = urls.map(member).unzip();
        let crew = Self {
            run,
            clock,
            counters,
            members,
            rng: fastrand::Rng::with_seed(run.seed).into(),
        };
        (0..crew.members.len()).for_each(|index| crew.launch(index));
        (crew, histories)
    }

    pub fn strike(&self, fault: WorkerFault, index: usize, length: Duration) {
        let process = &self.members[index].process;
        match fault {
            // One that has failed stays down, to be reported.
            _ if !process.is_running() => {}
            WorkerFault::Kill => {
                process.kill();
                self.launch(index);
            }
            WorkerFault::Pause => {
                process.freeze();
                sleep(length);
                process.thaw();
            }
        }
    }

    /// Says that the faults have ended, and waits for every worker to make progress.
    pub fn finish(&self) -> Vec<Violation> {
        for member in &self.members {
            member.process.write(CALM, "");
        }
        let deadline = Instant::now() + PATIENCE;
        let failure = |(worker, member): (usize, &Member)| {
            let process = &member.process;
            let finished = || process.dir().join(FINISHED).exists();
            while process.is_running() && !finished() && Instant::now() < deadline {
                sleep(Duration::from_millis(50));
            }
            let log = match (process.is_running(), finished()) {
                (true, true) => return None,
                (true, false) => format!("a call never returned. {}", process.log()),
                (false, _) => format!("it ended with {:?}. {}", process.ending(), process.log()),
            };
            Some(Violation::Worker { worker, log })
        };
        self.members
            .iter()
            .enumerate()
            .filter_map(failure)
            .collect()
    }

    fn launch(&self, index: usize) {
        let member = &self.members[index];
        let mut command = member.process.command(&self.run.program);
        command
            .args(["worker", &self.run.backend.to_string(), &member.url])
            .arg(index.to_string())
            .arg(self.rng.lock().unwrap().u64(..).to_string())
            .arg(self.clock.origin.to_string())
            .arg(&self.counters)
            .args(
                self.run
                    .without
                    .contains(&Safeguard::Delay)
                    .then_some("--no-delay"),
            )
            .stdout(member.history.try_clone().expect("share the pipe"));
        if self.run.backend.is_record_store() {
            command
                .env("LD_PRELOAD", libfaketime())
                .env("FAKETIME", format!("{:+}h", index as i64 - 1))
                .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        member.process.start(command);
    }
}
