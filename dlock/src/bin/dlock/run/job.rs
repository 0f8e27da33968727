//! The command and all that it starts, as one process group.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use dlock::Guard;
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::guardian::Guardian;
use super::signals;
use super::terminal::Terminal;
use crate::failure::Failure;

/// Dropping it kills whatever is left of the group, and takes the terminal back.
pub struct Job {
    /// The command's process id, and so its group's.
    leader: Pid,
    terminal: Option<Arc<Terminal>>,
    /// Once the group is empty, its id may be someone else's.
    over: bool,
}

impl Job {
    pub fn start(words: &[OsString], guard: &Guard, guardian: &Guardian) -> Result<Self, Failure> {
        let (program, arguments) = words.split_first().expect("a command is required");
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env("DLOCK_KEY", guard.key())
            .env("DLOCK_FENCE", guard.fence().to_string())
            .process_group(0);

        // Orphans become this process's children. An init that never reaps would keep them in the group.
        #[cfg(target_os = "linux")]
        let _ = process::set_child_subreaper(Some(process::getpid()));

        let terminal = Terminal::open().map(Arc::new);
        let lent = terminal.clone().filter(|it| it.is_ours_alone());
        let enrol = guardian.enrolment().map_err(Failure::System)?;
        let to_take = lent.clone();
        let prepare = move || {
            // In case the guardian is killed along with this process.
            #[cfg(target_os = "linux")]
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            // Being stopped by these is how the command asks for the terminal.
            signals::restore_default(Signal::TTIN);
            signals::restore_default(Signal::TTOU);
            if let Some(terminal) = &to_take {
                terminal.give_to(process::getpid());
            }
            enrol()
        };
        // SAFETY: `prepare` makes only async-signal-safe system calls, and does not allocate.
        #[allow(unsafe_code, reason = "these steps must come between fork and exec")]
        unsafe {
            command.pre_exec(prepare);
        }

        match command.spawn() {
            Ok(child) => Ok(Self {
                leader: Pid::from_child(&child),
                terminal,
                over: false,
            }),
            Err(error) => {
                if let Some(terminal) = lent {
                    terminal.give_to(process::getpgrp());
                }
                Err(Failure::Start(program.clone(), error))
            }
        }
    }

    /// Signals every process in the group.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        if self.over {
            return Ok(());
        }
        match process::kill_process_group(self.leader, signal) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Reaps children until it finds that the command itself has stopped or ended.
    pub fn next_change(&self) -> Option<WaitStatus> {
        loop {
            let (child, status) =
                process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok()??;
            let orphan_stopped =
                status.stopped() && process::getpgid(Some(child)) == Ok(self.leader);
            if child == self.leader || orphan_stopped {
                return Some(status);
            }
        }
    }

    /// Whether the group is empty. Processes that have not been reaped are still in it.
    pub fn is_over(&mut self) -> bool {
        self.over = self.over || process::test_kill_process_group(self.leader) == Err(Errno::SRCH);
        self.over
    }

    /// Gives the group the terminal if this process is in the foreground, and says whether it was.
    pub fn lend_terminal(&self) -> bool {
        (self.terminal.as_ref()).is_some_and(|it| it.pass(process::getpgrp(), self.leader))
    }

    /// Takes the terminal back if the group has it, and says whether it did.
    pub fn reclaim_terminal(&self) -> bool {
        (self.terminal.as_ref()).is_some_and(|it| it.pass(self.leader, process::getpgrp()))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.signal(Signal::KILL);
        self.reclaim_terminal();
    }
}
