//! A second process, which keeps the command from running on when this one cannot vouch for its lock.
//!
//! It reads messages from a socket: the command's process group, and heartbeats, each of which says until
//! when the command may run. When that time comes, the hold is in doubt or this process is frozen, so it
//! freezes the group until the next beat. When the socket closes, this process was killed, so it kills the
//! group.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, RawPid, Signal, WaitOptions};

use super::signals;

/// Dropping it dismisses the process, which then does nothing.
pub struct Guardian {
    pid: Pid,
    socket: UnixStream,
    /// Both processes count time from here, so a beat that is sent late allows no more than it meant to.
    origin: Instant,
}

#[derive(Clone, Copy)]
enum Message {
    Watch(Pid),
    /// The time since the origin until which the group may run.
    Beat(Duration),
    Kill,
}

impl Message {
    fn send(self, mut socket: &UnixStream) -> io::Result<()> {
        let number = match self {
            Self::Watch(group) => -i64::from(group.as_raw_pid()),
            Self::Beat(until) => (until.as_micros() as i64).max(1),
            Self::Kill => 0,
        };
        socket.write_all(&number.to_ne_bytes())
    }

    /// A closed socket reads as [`Kill`](Self::Kill).
    fn receive(mut socket: &UnixStream) -> Self {
        let mut bytes = [0; size_of::<i64>()];
        match socket
            .read_exact(&mut bytes)
            .map(|()| i64::from_ne_bytes(bytes))
        {
            Ok(micros @ 1..) => Self::Beat(Duration::from_micros(micros as u64)),
            Ok(group) => Pid::from_raw(-group as RawPid).map_or(Self::Kill, Self::Watch),
            Err(_) => Self::Kill,
        }
    }
}

impl Guardian {
    /// Starts the process. This one must not have started any thread yet.
    pub fn fork() -> io::Result<Self> {
        let origin = Instant::now();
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
            watch(&guardians_end, origin);
            std::process::exit(0);
        };
        Ok(Self {
            pid,
            socket,
            origin,
        })
    }

    /// A step for the command's process to take before `exec`, so that it never runs unwatched.
    pub fn enrolment(&self) -> io::Result<impl Fn() -> io::Result<()> + use<>> {
        let socket = self.socket.try_clone()?;
        Ok(move || Message::Watch(process::getpid()).send(&socket))
    }

    /// Lets the command run until `deadline`, and thaws it if the last deadline has passed.
    pub fn beat(&self, deadline: Instant) {
        let _ = Message::Beat(deadline - self.origin).send(&self.socket);
    }

    /// Has the command killed, even if it has not yet enrolled.
    pub fn kill_command(&self) {
        let _ = Message::Kill.send(&self.socket);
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

fn watch(socket: &UnixStream, origin: Instant) {
    // What is aimed at dlock, by its group, its terminal or its name, must miss this process.
    let _ = process::setsid();
    signals::FORWARDED.into_iter().for_each(signals::ignore);

    let mut deadline = origin;
    let group = loop {
        match Message::receive(socket) {
            Message::Watch(group) => break group,
            Message::Beat(until) => deadline = origin + until,
            // The command's process may be about to enrol.
            Message::Kill => return kill_on_enrolment(socket),
        }
    };
    let send = |signal| {
        let _ = process::kill_process_group(group, signal);
    };

    let mut frozen = false;
    loop {
        if frozen && Instant::now() < deadline {
            send(Signal::CONT);
            frozen = false;
        }
        if !frozen && !is_readable_before(socket, deadline) {
            send(Signal::STOP);
            frozen = true;
        }
        match Message::receive(socket) {
            Message::Beat(until) => deadline = origin + until,
            Message::Watch(_) | Message::Kill => return send(Signal::KILL),
        }
    }
}

fn kill_on_enrolment(socket: &UnixStream) {
    if let Message::Watch(group) = Message::receive(socket) {
        let _ = process::kill_process_group(group, Signal::KILL);
    }
}

/// A socket's own time-out would not do: Linux lets that run late by an eighth.
fn is_readable_before(socket: &UnixStream, deadline: Instant) -> bool {
    let ready = retry_on_intr(|| {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
        poll(
            &mut [PollFd::new(socket, PollFlags::IN)],
            Some(&left.unwrap_or_default()),
        )
    });
    matches!(ready, Ok(1..))
}
