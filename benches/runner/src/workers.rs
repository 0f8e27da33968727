//! The processes that do the locking. They last from row to row, so that a JVM warms up once.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use harness::interop;
use harness::process::Server;
use protocol::{Library, Reply, Request};
use tempfile::TempDir;

const JVM_OPTIONS: [&str; 4] = [
    "-Xms512m",
    "-Xmx512m",
    "-XX:+UseParallelGC",
    "-XX:-UsePerfData",
];
/// How long a reply may take, on top of a turn of a minute at most.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Language {
    Rust,
    Java,
    Go,
}

impl Language {
    pub fn of(library: Library) -> Self {
        match library {
            Library::Redisson | Library::Curator => Self::Java,
            Library::Redsync | Library::Concurrency => Self::Go,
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

pub struct Workers {
    running: BTreeMap<Language, Vec<Worker>>,
    scratch: TempDir,
}

impl Workers {
    pub fn new() -> Result<Self> {
        Ok(Self {
            running: BTreeMap::new(),
            scratch: tempfile::tempdir()?,
        })
    }

    /// The first `count` workers that can run `library`, suspended.
    pub fn team(&mut self, library: Library, count: usize) -> Result<&mut [Worker]> {
        let language = Language::of(library);
        let team = self.running.entry(language).or_default();
        while team.len() < count {
            let worker = Worker::start(language)?;
            worker.process.freeze();
            team.push(worker);
        }
        Ok(&mut team[..count])
    }

    /// Lends `work` those workers and a folder. Only then do they run: idle ones use no CPU.
    pub fn employ<T>(
        &mut self,
        library: Library,
        which: Range<usize>,
        work: impl FnOnce(&mut [Worker], &Path) -> Result<T>,
    ) -> Result<T> {
        let scratch = self.scratch.path().to_owned();
        let team = &mut self.team(library, which.end)?[which.clone()];
        team.iter().for_each(|worker| worker.process.thaw());
        let done = work(team, &scratch);
        team.iter().for_each(|worker| worker.process.freeze());
        if done.is_err() {
            // They may be anywhere in a turn.
            self.running
                .entry(Language::of(library))
                .or_default()
                .drain(which);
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
        }
        // A socket, since a pipe has no time-out.
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Duration::from_millis(250)))?;
        command.args(program.get_args());
        command
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs));
        process.start(command);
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
        self.receive()
    }

    pub fn send(&mut self, request: &Request) -> Result<()> {
        let line = serde_json::to_string(request)? + "\n";
        Ok(self.line.get_mut().write_all(line.as_bytes())?)
    }

    pub fn receive(&mut self) -> Result<Reply> {
        let (start, mut line) = (Instant::now(), String::new());
        while let Err(error) = self.line.read_line(&mut line) {
            ensure!(error.kind() == ErrorKind::WouldBlock, error);
            if !self.process.is_running() || start.elapsed() > PATIENCE {
                let log = self.process.log();
                let said: Vec<_> = log
                    .lines()
                    .filter(|line| !line.starts_with("SLF4J"))
                    .take(12)
                    .collect();
                bail!("a worker gave no reply, and said:\n{}", said.join("\n"));
            }
        }
        serde_json::from_str(&line).with_context(|| format!("a worker replied {line:?}"))
    }
}
