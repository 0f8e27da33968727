//! The controlling terminal, which only one process group at a time may read.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsRawFd;

use rustix::process::{self, Pid, Signal};

use super::signals;

pub struct Terminal(File);

impl Terminal {
    pub fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    /// Whether a shell started this process as a foreground job with nothing else in it. In a script or
    /// a pipeline, others need the terminal too.
    pub fn is_ours_alone(&self) -> bool {
        self.belongs_to(process::getpid())
            && io::stdin().is_terminal()
            && io::stdout().is_terminal()
    }

    #[allow(unsafe_code, reason = "std has no job control")]
    pub fn belongs_to(&self, group: Pid) -> bool {
        // SAFETY: the descriptor is open, and the call touches no memory.
        unsafe { libc::tcgetpgrp(self.0.as_raw_fd()) == group.as_raw_pid() }
    }

    #[allow(unsafe_code, reason = "std has no job control")]
    pub fn give_to(&self, group: Pid) {
        // A background process is otherwise stopped for asking.
        signals::ignoring(Signal::TTOU, || {
            // SAFETY: the descriptor is open, and the call touches no memory.
            unsafe { libc::tcsetpgrp(self.0.as_raw_fd(), group.as_raw_pid()) };
        });
    }

    /// Passes the terminal on if `from` has it, and says whether it did.
    pub fn pass(&self, from: Pid, to: Pid) -> bool {
        let had_it = self.belongs_to(from);
        if had_it {
            self.give_to(to);
        }
        had_it
    }
}
