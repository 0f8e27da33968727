//! A second process, which keeps the command from running on when this one cannot renew its lock.
//!
//! It reads a socket: first the command's process group, then heartbeats. When the socket closes, this
//! process was killed, and it kills the group. When the beats pause, this process is frozen, and it freezes
//! the group until the next one.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::process::{self, Pid, RawPid, Signal, WaitOptions};

use super::signals;

/// Dropping it dismisses the process, which then does nothing.
pub struct Guardian {
    pid: Pid,
    socket: UnixStream,
    patience: Duration,
}

impl Guardian {
    /// Starts the process. This one must not have started any thread yet.
    pub fn fork(lease: Duration) -> io::Result<Self> {
        // A renewed hold always has nearly two thirds of its lease left.
        let patience = lease.clamp(dlock::MIN_LEASE, dlock::MAX_LEASE) / 2;
        let (socket, guardians_end) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        // SAFETY: with one thread, the child inherits no lock that is held and no half-made change.
        #[allow(
            unsafe_code,
            reason = "starting the program again would double its start-up time"
        )]
        let pid = unsafe { libc::fork() };
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        let Some(pid) = Pid::from_raw(pid) else {
            drop(socket);
            let _ = watch(guardians_end, patience);
            std::process::exit(0);
        };
        Ok(Self {
            pid,
            socket,
            patience,
        })
    }

    /// A step for the command's process to take before `exec`, so that it never runs unwatched.
    pub fn enrolment(&self) -> io::Result<impl Fn() -> io::Result<()> + use<>> {
        let socket = self.socket.try_clone()?;
        Ok(move || (&socket).write_all(&process::getpid().as_raw_pid().to_ne_bytes()))
    }

    /// How often to call [`beat`](Self::beat).
    pub fn beat_interval(&self) -> Duration {
        self.patience / 4
    }

    /// Says that the command may run on.
    pub fn beat(&self) {
        let _ = (&self.socket).write(&[0]);
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        // Once it has been reaped, its id may be someone else's.
        if matches!(
            process::waitpid(Some(self.pid), WaitOptions::NOHANG),
            Ok(None)
        ) {
            let _ = process::kill_process(self.pid, Signal::KILL);
            let _ = process::waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}

fn watch(mut socket: UnixStream, patience: Duration) -> io::Result<()> {
    // What is aimed at dlock, by its group, its terminal or its name, must miss this process.
    let _ = process::setsid();
    signals::FORWARDED.into_iter().for_each(signals::ignore);

    let mut group = [0; size_of::<RawPid>()];
    socket.read_exact(&mut group)?;
    let group = Pid::from_raw(RawPid::from_ne_bytes(group)).ok_or(ErrorKind::InvalidData)?;
    let send = |signal| {
        let _ = process::kill_process_group(group, signal);
    };

    // This fails on some systems if the other end has closed, which the first read then reports.
    let _ = socket.set_read_timeout(Some(patience));
    let mut frozen = false;
    loop {
        match socket.read(&mut [0; 64]).map_err(|error| error.kind()) {
            Ok(1..) if frozen => {
                send(Signal::CONT);
                frozen = false;
            }
            Ok(1..) | Err(ErrorKind::Interrupted) => {}
            Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                send(Signal::STOP);
                frozen = true;
            }
            Ok(0) | Err(_) => {
                send(Signal::KILL);
                return Ok(());
            }
        }
    }
}
