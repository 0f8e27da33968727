//! `dlock run`: holds a lock for as long as a command runs, and runs it no longer than that.
//!
//! The command gets a process group of its own, the `job`, so that all it starts can be stopped at once.
//! That cuts it off from the shell, so the `supervisor` passes on `signals` and lends it the `terminal`.
//! A second process, the `guardian`, freezes the job when the `heartbeat` stops, because the hold is in doubt
//! or this process is frozen, and kills it if this process dies.

mod acquire;
mod guardian;
mod heartbeat;
mod hold;
mod job;
mod signals;
mod supervisor;
mod terminal;

use std::process::ExitCode;

use dlock::{Client, Guard};
use rustix::process::Signal;

use self::guardian::Guardian;
use self::heartbeat::Heartbeat;
use self::job::Job;
use self::signals::{Audience, Signals};
use crate::arguments::{OnDoubt, Run};
use crate::failure::Failure;
use crate::output;

enum Ending {
    Status(u8),
    /// Ended by this signal.
    Killed(i32),
    /// Ended by SIGINT, which this process then dies of too, or a shell's loop would go on.
    Interrupted(Audience),
}

impl Ending {
    fn by_signal(signal: i32, audience: Audience) -> Self {
        if signal == Signal::INT.as_raw() {
            Self::Interrupted(audience)
        } else {
            Self::Killed(signal)
        }
    }
}

fn signal_status(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}

pub fn run(url: Option<&str>, options: &Run) -> Result<ExitCode, Failure> {
    if url.is_some_and(is_in_memory) {
        return Err(Failure::InMemory);
    }
    // First, while this process has only one thread.
    let guardian = Guardian::fork().map_err(Failure::System)?;
    let ending = crate::with_client(url, async |client| hold(client, options, &guardian).await);
    drop(guardian);

    Ok(ExitCode::from(match ending? {
        Ending::Status(status) => status,
        Ending::Killed(signal) => signal_status(signal),
        Ending::Interrupted(audience) => {
            signals::suffer(Signal::INT, audience);
            signal_status(Signal::INT.as_raw())
        }
    }))
}

fn is_in_memory(url: &str) -> bool {
    let scheme = url.trim().split([':', '+']).next();
    scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("memory"))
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
    let hold = match acquired {
        Err(busy) if busy.is_busy() => {
            if !options.is_quiet_when_busy() {
                output::note(busy);
            }
            return Ok(Ending::Status(options.conflict_exit_code));
        }
        Err(error) => return Err(error.into()),
        Ok(None) => return Ok(Ending::Status(0)),
        Ok(Some(hold)) => hold,
    };

    let ending = run_command(&hold.guard, options, guardian, signals).await;
    match ending {
        // What a killed command had sent may still land, so its hold is dropped, and the lock delay begins.
        Ok(Ending::Killed(_) | Ending::Interrupted(_)) | Err(Failure::Lock(_)) => drop(hold),
        // The command ran wholly under its lock, so a failed release does not change its status.
        _ => {
            let succeeded = matches!(ending, Ok(Ending::Status(0)));
            if let Err(error) = hold.release(succeeded).await {
                let step = match succeeded && options.once.is_some() {
                    true => "record the success, so the command may run again",
                    false => "release the lock",
                };
                output::note(format_args!("could not {step}: {error}"));
            }
        }
    }
    ending
}

async fn run_command(
    guard: &Guard,
    options: &Run,
    guardian: &Guardian,
    signals: Signals,
) -> Result<Ending, Failure> {
    match options.on_doubt {
        OnDoubt::Pause => guard.confirmed().await?,
        OnDoubt::Continue => guard.check()?,
    }
    let mut heartbeat = Heartbeat::start(guard, guardian, options);
    let job = heartbeat.during(|| Job::start(&options.command, guard, guardian))?;
    supervisor::supervise(job, guard, heartbeat, signals, options.grace).await
}
