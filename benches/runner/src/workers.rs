//! The processes that do the locking. They last from row to row, so that a JVM warms up once.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use harness::interop;
use harness::process::Server;
use protocol::{Library, Reply, Request};
use rustix::thread::set_current_timer_slack;
use serde::{Deserialize, Serialize};

const JVM_OPTIONS: [&str; 4] = [
    "-Xms512m",
    "-Xmx512m",
    "-XX:+UseParallelGC",
    "-XX:-UsePerfData",
];
/// How long a reply may take, beyond the time that its work is meant to take. A peer that
/// misses a release waits for a lease of 30 s.
const PATIENCE: Duration = Duration::from_secs(35);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Language {
    Rust,
    Java,
    Go,
}

impl Language {
    pub fn of(library: Library) -> Self {
        match library {
            Library::Redisson | Library::Curator => Self::Java,
            Library::Redsync | Library::Rueidislock | Library::Concurrency | Library::ClientGo => {
                Self::Go
            }
            _ => Self::Rust,
        }
    }

    fn program(self) -> Result<Command> {
        Ok(match self {
            Self::Rust => Command::new(sibling("worker")?),
            Self::Java => interop::java(
                concat!(env!("CARGO_MANIFEST_DIR"), "/../peers/java"),
                "Worker",
            ),
            Self::Go => interop::go(concat!(env!("CARGO_MANIFEST_DIR"), "/../peers/go")),
        })
    }
}

/// A program that was built together with this one.
pub fn sibling(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

/// The launchers of servers and programs fail by a panic.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic
            .downcast_ref::<String>()
            .and_then(|text| text.lines().next());
        Err(anyhow!("{}", message.unwrap_or("a launcher panicked")))
    })
}

#[derive(Default)]
pub struct Workers {
    running: BTreeMap<Language, Vec<Worker>>,
    /// Those whose worker could not be built, which is slow to find out again.
    broken: BTreeSet<Language>,
}

impl Workers {
    /// The first `count` workers of a language, suspended.
    pub fn team(&mut self, language: Language, count: usize) -> Result<&mut [Worker]> {
        ensure!(
            !self.broken.contains(&language),
            "the {language:?} worker does not start"
        );
        let team = self.running.entry(language).or_default();
        while team.len() < count {
            let started = without_panic(|| Worker::start(language));
            let worker = started.inspect_err(|_| self.broken.extend([language]))?;
            worker.process.freeze();
            team.push(worker);
        }
        Ok(&mut team[..count])
    }

    /// Lends `work` those workers. Only then do they run: idle ones use no CPU.
    pub fn employ<T>(
        &mut self,
        language: Language,
        which: Range<usize>,
        work: impl FnOnce(&mut [Worker]) -> Result<T>,
    ) -> Result<T> {
        let team = &mut self.team(language, which.end)?[which.clone()];
        team.iter().for_each(|worker| worker.process.thaw());
        let done = work(team);
        team.iter().for_each(|worker| worker.process.freeze());
        if done.is_err() {
            // They may be anywhere in a turn.
            self.running.entry(language).or_default().drain(which);
        }
        done
    }
}

pub struct Worker {
    /// The libraries that a JVM has been warmed up on.
    pub warmed: BTreeSet<Library>,
    process: Server,
    line: BufReader<UnixStream>,
}

impl Worker {
    pub fn start(language: Language) -> Result<Self> {
        let program = language.program()?;
        let process = Server::new(&format!("the {language:?} worker"));
        let mut command = process.command(program.get_program());
        if language == Language::Java {
            command.args(JVM_OPTIONS);
            // It inherits this, so that its sleeps end on time, as the other workers' kernel timers do.
            set_current_timer_slack(NonZero::new(1))?;
        }
        // A socket, since a pipe has no time-out.
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Duration::from_millis(250)))?;
        // Its last words are shown if it fails, and a backtrace would crowd them out.
        command.args(program.get_args()).env("RUST_BACKTRACE", "0");
        command
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs));
        process.start(command);
        set_current_timer_slack(None)?;
        Ok(Self {
            warmed: BTreeSet::new(),
            process,
            line: BufReader::new(ours),
        })
    }

    pub fn pid(&self) -> Result<u32> {
        self.process.pid().context("a worker has exited")
    }

    pub fn ask(&mut self, request: &Request) -> Result<Reply> {
        self.send(request)?;
        self.receive(Duration::ZERO)
    }

    /// A path in the worker's own folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.process.dir().join(name)
    }

    /// Of the last run, in microseconds.
    pub fn waits(&mut self) -> Result<Vec<f64>> {
        let path = self.file("waits");
        self.ask(&Request::Waits { path: path.clone() })?;
        let bytes = fs::read(&path)?;
        // Removed before it is flushed, it never competes with a database for the disk.
        fs::remove_file(path)?;
        let waits = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
        Ok(waits.map(f64::from).collect())
    }

    pub fn send(&mut self, request: &Request) -> Result<()> {
        let line = serde_json::to_string(request)? + "\n";
        Ok(self.line.get_mut().write_all(line.as_bytes())?)
    }

    pub fn receive(&mut self, takes: Duration) -> Result<Reply> {
        let (start, mut line) = (Instant::now(), String::new());
        while let Err(error) = self.line.read_line(&mut line) {
            ensure!(error.kind() == ErrorKind::WouldBlock, error);
            if !self.process.is_running() || start.elapsed() > takes + PATIENCE {
                let log = self.process.log();
                let said: Vec<_> = log
                    .lines()
                    .filter(|line| !line.starts_with("SLF4J"))
                    .take(12)
                    .collect();
                let how = if self.process.is_running() {
                    "took too long"
                } else {
                    "exited"
                };
                bail!("a worker {how}, and said:\n{}", said.join("\n"));
            }
        }
        serde_json::from_str(&line).with_context(|| format!("a worker replied {line:?}"))
    }
}
