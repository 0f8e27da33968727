//! Other processes: the program's side, and the suite's handle on it.
//!
//! The suite writes lines to the worker's input, starting with its job and its key, and reads one line
//! after each step.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::thread;
use std::time::Duration;

use tokio::sync::mpsc;

use super::scene::{Scene, eventually, soon};
use crate::Client;

/// How long a [`WorkerJob::MinHold`] keeps its key.
const MIN_HOLD: Duration = Duration::from_secs(50);

/// What a worker locks, with which lease.
#[derive(Clone, Copy)]
pub(super) enum WorkerJob {
    Mutex(Duration),
    Read(Duration),
    OnlyPermit(Duration),
    MinHold(Duration),
}

/// The body of the program that [`Suite::worker`](super::Suite::worker) starts. Call it outside any
/// runtime, and return from `main` when it returns.
///
/// # Panics
///
/// If a lock fails, or the suite is not on the other end of standard input.
pub fn work(client: &Client) {
    let mut lines = io::stdin().lines().map_while(Result::ok);
    let mut next = || {
        lines
            .next()
            .expect("the suite sends a job, a lease and a key")
    };
    let (job, lease, key) = (next(), next(), next());
    let lease = humantime::parse_duration(&lease).expect("a lease");
    let lock = || match job.as_str() {
        "mutex" => client.mutex(&key).lease(lease).blocking_lock(),
        "read" => client.rwlock(&key).lease(lease).blocking_read(),
        "permit" => client.semaphore(&key, 1).lease(lease).blocking_acquire(),
        "min_hold" => client
            .mutex(&key)
            .lease(lease)
            .min_hold(MIN_HOLD)
            .blocking_lock(),
        other => panic!("unknown job {other:?}"),
    };

    let mut guard = None;
    for line in lines {
        match line.as_str() {
            "lock" => println!(
                "{}",
                guard.insert(lock().expect("the worker's lock")).fence()
            ),
            "is_held" => println!("{}", guard.as_ref().is_some_and(|guard| guard.is_held())),
            "drop" => guard = None,
            other => panic!("unknown step {other:?}"),
        }
    }
}

/// A running worker, which is killed on drop.
pub(super) struct Worker {
    child: Child,
    lines: mpsc::UnboundedReceiver<String>,
}

impl Worker {
    /// Starts a process that does `job` on the scene's key.
    pub fn start(scene: &Scene, job: WorkerJob) -> Self {
        let new_command = scene.suite.worker.as_ref();
        let (mut command, key) = (new_command.expect("the case needs a worker")(), &scene.key);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("could not start the worker: {error}"));
        let output = BufReader::new(child.stdout.take().expect("piped"));
        let (sender, lines) = mpsc::unbounded_channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });

        let (job, lease) = match job {
            WorkerJob::Mutex(lease) => ("mutex", lease),
            WorkerJob::Read(lease) => ("read", lease),
            WorkerJob::OnlyPermit(lease) => ("permit", lease),
            WorkerJob::MinHold(lease) => ("min_hold", lease),
        };
        let mut worker = Self { child, lines };
        worker.send(&format!(
            "{job}\n{}\n{key}",
            humantime::format_duration(lease)
        ));
        worker
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Has it take its lock, and returns the fence.
    pub async fn lock(&mut self) -> u64 {
        self.ask("lock").await.parse().expect("a fence")
    }

    pub async fn is_held(&mut self) -> bool {
        self.ask("is_held").await.parse().expect("true or false")
    }

    pub fn drop_guard(&mut self) {
        self.send("drop");
    }

    /// Has it drop its guard and return from `main` at once.
    pub async fn exit(mut self) {
        drop(self.child.stdin.take());
        let exited = || std::future::ready(self.child.try_wait().unwrap().ok_or("it still runs"));
        let status = eventually("the worker has exited", exited).await;
        assert!(status.success(), "the worker ended with {status}");
    }

    pub fn kill(self) {
        drop(self);
    }

    pub fn freeze(&self) {
        #[cfg(unix)]
        self.signal(rustix::process::Signal::STOP);
    }

    pub fn thaw(&self) {
        #[cfg(unix)]
        self.signal(rustix::process::Signal::CONT);
    }

    #[cfg(unix)]
    fn signal(&self, signal: rustix::process::Signal) {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, signal).expect("signal the worker");
    }

    async fn ask(&mut self, step: &str) -> String {
        self.send(step);
        soon(self.lines.recv())
            .await
            .expect("the worker ended early")
    }

    fn send(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("piped");
        writeln!(input, "{line}").expect("the worker ended early");
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
