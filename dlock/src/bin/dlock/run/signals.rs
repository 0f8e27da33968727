//! The signals that this process catches, ignores and raises.

use std::future::poll_fn;
use std::task::Poll;
use std::{io, mem, ptr};

use rustix::process::{self, Signal};
use tokio::signal::unix::{self, SignalKind};

/// Passed on to the command. Each of them would otherwise end this process.
pub const FORWARDED: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];

/// Who gets a signal that this process raises.
#[derive(Clone, Copy)]
pub enum Audience {
    Process,
    /// The script or pipeline around it too, which the terminal would have told had it not been lent.
    Group,
}

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let listen = |signal: Signal| {
            let stream = unix::signal(SignalKind::from_raw(signal.as_raw()))?;
            Ok((signal, stream))
        };
        // What was ignored, as under `nohup`, stays ignored for the command too.
        let wanted = (FORWARDED.into_iter().chain([Signal::TSTP, Signal::WINCH]))
            .filter(|signal| exchange(*signal, None).sa_sigaction != libc::SIG_IGN)
            .chain([Signal::CHILD]);
        wanted.map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let arrived = self.0.iter_mut().find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The next signal that asks this process to end. The others have their usual effects.
    pub async fn next_fatal(&mut self) -> Signal {
        loop {
            match self.next().await {
                Signal::TSTP => suffer(Signal::TSTP, Audience::Process),
                signal if FORWARDED.contains(&signal) => return signal,
                _ => {}
            }
        }
    }
}

/// Raises `signal` with its default action. If that stops this process, it returns once it is continued.
pub fn suffer(signal: Signal, audience: Audience) {
    with_action(signal, libc::SIG_DFL, || {
        let _ = match audience {
            Audience::Process => process::kill_process(process::getpid(), signal),
            Audience::Group => process::kill_current_process_group(signal),
        };
    });
}

/// Runs `work` with `signal` ignored.
pub fn ignoring(signal: Signal, work: impl FnOnce()) {
    with_action(signal, libc::SIG_IGN, work);
}

pub fn ignore(signal: Signal) {
    exchange(signal, Some(&plain_action(libc::SIG_IGN)));
}

pub fn restore_default(signal: Signal) {
    exchange(signal, Some(&plain_action(libc::SIG_DFL)));
}

fn with_action(signal: Signal, action: libc::sighandler_t, work: impl FnOnce()) {
    let before = exchange(signal, Some(&plain_action(action)));
    work();
    exchange(signal, Some(&before));
}

#[allow(unsafe_code, reason = "its fields differ between systems")]
fn plain_action(default_or_ignore: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: all zeros is a valid action, with no flags and an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = default_or_ignore;
    action
}

/// Reads a signal's action, and replaces it if there is a `new` one.
#[allow(
    unsafe_code,
    reason = "neither std nor Tokio can read or reset an action"
)]
fn exchange(signal: Signal, new: Option<&libc::sigaction>) -> libc::sigaction {
    let mut old = plain_action(libc::SIG_DFL);
    // SAFETY: the pointers are valid, and `new` has either no handler or one that this function returned.
    unsafe {
        libc::sigaction(
            signal.as_raw(),
            new.map_or(ptr::null(), ptr::from_ref),
            &mut old,
        )
    };
    old
}
