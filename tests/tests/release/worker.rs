//! The tests' handle on a process of release 0.1.0.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::LazyLock;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::build::Workspace;

static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| Workspace::open().build("released_worker", include_str!("package/worker.rs")));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Mutex,
    /// A mutex with a minimum hold of 50 s.
    MinHold,
    Read,
    /// One of two.
    Permit,
}

pub struct OldWorker {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl OldWorker {
    pub fn start(url: &str) -> Self {
        let mut command = Command::new(&*PROGRAM);
        command.env("DLOCK_URL", url).kill_on_drop(true);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, answers }
    }

    /// The fence, unless the key is busy.
    pub async fn try_lock(&mut self, kind: Kind, key: &str) -> Option<u64> {
        self.ask("try", kind, key).await.parse().ok()
    }

    /// Waits for less than a lease, and returns the fence.
    pub async fn lock(&mut self, kind: Kind, key: &str) -> u64 {
        let answer = self.ask("wait", kind, key).await;
        answer
            .parse()
            .unwrap_or_else(|_| panic!("0.1.0 found {key} {answer}"))
    }

    pub async fn unlock(&mut self, key: &str) {
        self.ask("unlock", Kind::Mutex, key).await;
    }

    pub async fn count_holders(&mut self, key: &str) -> usize {
        self.ask("holders", Kind::Mutex, key).await.parse().unwrap()
    }

    async fn ask(&mut self, verb: &str, kind: Kind, key: &str) -> String {
        let request = format!("{verb} {kind:?} {key}\n");
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(request.as_bytes()).await.unwrap();
        let answer = self.answers.next_line().await.unwrap();
        answer.unwrap_or_else(|| panic!("0.1.0 failed on {request:?}"))
    }
}
