//! `dlock run`: holds a lock for as long as a command runs, and runs it no longer than that.
//!
//! The command gets a process group of its own, the `job`, so that all it starts can be stopped at once.
//! That cuts it off from the shell, so the `supervisor` passes on `signals` and lends it the `terminal`.
//! A second process, the `guardian`, acts if this one is killed or frozen.

mod acquire;
mod guardian;
mod job;
mod signals;
mod supervisor;
mod terminal;

use std::process::ExitCode;

use dlock::Client;
use rustix::process::Signal;

use self::guardian::Guardian;
use self::job::Job;
use self::signals::{Audience, Signals};
use crate::arguments::Run;
use crate::failure::Failure;
use crate::output;

enum Ending {
    Status(u8),
    /// Ended by SIGINT, which this process then dies of too, or a shell's loop would go on.
    Interrupted(Audience),
}

impl Ending {
    fn by_signal(signal: i32, audience: Audience) -> Self {
        if signal == Signal::INT.as_raw() {
            Self::Interrupted(audience)
        } else {
            Self::Status(signal_status(signal))
        }
    }
}

fn signal_status(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}

pub fn run(url: Option<&str>, options: &Run) -> Result<ExitCode, Failure> {
    // First, while this process has only one thread.
    let guardian = Guardian::fork(options.lease).map_err(Failure::System)?;
    let ending = crate::with_client(url, async |client| hold(client, options, &guardian).await);
    drop(guardian);

    Ok(ExitCode::from(match ending? {
        Ending::Status(status) => status,
        Ending::Interrupted(audience) => {
            signals::suffer(Signal::INT, audience);
            signal_status(Signal::INT.as_raw())
        }
    }))
}

async fn hold(client: &Client, options: &Run, guardian: &Guardian) -> Result<Ending, Failure> {
    let mut signals = Signals::listen().map_err(Failure::System)?;
    let acquired = tokio::select! {
        biased;
        signal = signals.next_fatal() => {
            return Ok(Ending::by_signal(signal.as_raw(), Audience::Process));
        }
        acquired = acquire::acquire(client, options) => acquired,
    };
    let guard = match acquired {
        Err(busy) if busy.is_busy() => {
            // With `-E 0` a busy lock is routine, and cron would mail every line.
            if options.conflict_exit_code != 0 {
                output::note(busy);
            }
            return Ok(Ending::Status(options.conflict_exit_code));
        }
        other => other?,
    };

    guard.check()?;
    let job = Job::start(&options.command, &guard, guardian)?;
    let ending = supervisor::supervise(job, &guard, guardian, signals, options.grace).await?;

    // The command ran wholly under its lock, so a failed release does not change its status.
    if let Err(error) = guard.unlock().await {
        output::note(format_args!("could not release the lock: {error}"));
    }
    Ok(ending)
}
