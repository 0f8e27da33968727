//! Watches the job and its lock until one of them ends.

use std::time::{Duration, Instant};

use dlock::Guard;
use futures_util::FutureExt;
use rustix::process::{Signal, WaitStatus};
use tokio::time;

use super::Ending;
use super::heartbeat::Heartbeat;
use super::job::Job;
use super::signals::{self, Audience, Signals};
use crate::failure::Failure;
use crate::output;

/// How often to look at processes whose end sends no signal here.
const POLL: Duration = Duration::from_millis(20);

/// How long a killed group may take to go.
const KILL_TIME: Duration = Duration::from_secs(5);

/// Returns once the whole group has ended. If the lock is lost first, it ends the group and fails.
pub async fn supervise(
    job: Job,
    guard: &Guard,
    heartbeat: Heartbeat<'_>,
    mut signals: Signals,
    grace: Duration,
) -> Result<Ending, Failure> {
    let mut supervisor = Supervisor {
        job,
        heartbeat,
        ending: None,
        interrupted: false,
        held_back: false,
    };
    loop {
        let over = supervisor.follow_job().await;
        if let Err(lost) = guard.check() {
            supervisor.stop(grace).await;
            return Err(lost.into());
        }
        if let Some(ending) = supervisor.ending.take_if(|_| over) {
            return Ok(ending);
        }
        let next_beat = supervisor.beat();
        tokio::select! {
            biased;
            _ = guard.lost() => {}
            () = time::sleep(next_beat.unwrap_or_default()), if next_beat.is_some() => {}
            _ = time::sleep(POLL).then(|()| guard.confirmed()), if next_beat.is_none() => {}
            signal = signals.next() => supervisor.pass_on(signal),
            () = time::sleep(POLL), if supervisor.ending.is_some() => {}
        }
    }
}

struct Supervisor<'a> {
    job: Job,
    heartbeat: Heartbeat<'a>,
    /// How the command itself ended. What it left in its group may still run.
    ending: Option<Ending>,
    /// Whether Ctrl-C or Ctrl-\ has yet to reach what the command leaves behind.
    interrupted: bool,
    /// Whether the job is stopped, and is to go on with the next beat.
    held_back: bool,
}

impl Supervisor<'_> {
    /// As [`Heartbeat::beat`]. It also freezes and thaws the job, in case the guardian has been killed.
    fn beat(&mut self) -> Option<Duration> {
        let next_beat = self.heartbeat.beat();
        let must_stop = next_beat.is_none();
        if std::mem::replace(&mut self.held_back, must_stop) != must_stop {
            self.send(if must_stop {
                Signal::STOP
            } else {
                Signal::CONT
            });
            if must_stop {
                output::note(
                    "the store has not confirmed the lock, so the command is frozen until it does",
                );
            }
        }
        next_beat
    }

    /// Acts on what has happened to the job, and says whether it is over.
    async fn follow_job(&mut self) -> bool {
        while let Some(status) = self.job.next_change() {
            match status.stopping_signal() {
                Some(signal) => self.stopped(signal).await,
                None => self.ended(status),
            }
        }
        if self.ending.is_none() {
            return false;
        }
        let over = self.job.is_over();
        // A shell's background processes ignore the keyboard's signals.
        if std::mem::take(&mut self.interrupted) {
            self.send(Signal::TERM);
        }
        over
    }

    fn ended(&mut self, status: WaitStatus) {
        let audience = if self.job.reclaim_terminal() {
            Audience::Group
        } else {
            Audience::Process
        };
        self.ending = Some(match status.terminating_signal() {
            Some(signal) => {
                self.interrupted |= is_keyboard_interrupt(signal);
                Ending::by_signal(signal, audience)
            }
            None => Ending::Status(status.exit_status().map_or(u8::MAX, |code| code as u8)),
        });
    }

    async fn stopped(&mut self, signal: i32) {
        if signal == libc::SIGTTIN || signal == libc::SIGTTOU {
            if !self.job.lend_terminal() {
                self.suspend(Signal::TTIN, Audience::Group);
                if !self.job.lend_terminal() {
                    // With no shell to resume it, this process is never stopped, and would spin.
                    time::sleep(POLL).await;
                }
            }
            self.resume();
        } else if signal == libc::SIGSTOP && (self.held_back || self.heartbeat.has_lapsed()) {
            // That was for want of a beat, and not Ctrl-Z. The next beat undoes it.
        } else if self.job.reclaim_terminal() {
            self.suspend(Signal::TSTP, Audience::Group);
            self.job.lend_terminal();
            self.resume();
        }
    }

    fn pass_on(&mut self, signal: Signal) {
        match signal {
            Signal::CHILD => {}
            Signal::TSTP => {
                let had_terminal = self.job.reclaim_terminal();
                self.suspend(signal, Audience::Process);
                if had_terminal {
                    self.job.lend_terminal();
                }
                self.resume();
            }
            _ => {
                self.interrupted |= is_keyboard_interrupt(signal.as_raw());
                self.send(signal);
            }
        }
    }

    /// Stops this process until it is continued. It renews nothing meanwhile, so the job stops first.
    fn suspend(&self, signal: Signal, audience: Audience) {
        self.send(Signal::STOP);
        signals::suffer(signal, audience);
    }

    fn resume(&mut self) {
        self.held_back = true;
        self.beat();
    }

    async fn stop(&mut self, grace: Duration) {
        if !grace.is_zero() {
            self.heartbeat
                .allow_until(Instant::now() + grace.min(dlock::MAX_LEASE));
            self.send(Signal::TERM);
            self.send(Signal::CONT);
            self.wait_until_over(grace).await;
        }
        self.send(Signal::KILL);
        self.wait_until_over(KILL_TIME).await;
    }

    async fn wait_until_over(&mut self, limit: Duration) {
        let start = Instant::now();
        loop {
            while self.job.next_change().is_some() {}
            if self.job.is_over() || start.elapsed() >= limit {
                return;
            }
            time::sleep(POLL).await;
        }
    }

    fn send(&self, signal: Signal) {
        if let Err(error) = self.job.signal(signal) {
            output::note(format_args!("cannot signal the command: {error}"));
        }
    }
}

fn is_keyboard_interrupt(signal: i32) -> bool {
    signal == libc::SIGINT || signal == libc::SIGQUIT
}
