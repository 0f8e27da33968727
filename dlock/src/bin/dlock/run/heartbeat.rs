//! Decides for how long the command may run on, and tells the guardian.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use dlock::Guard;

use super::guardian::Guardian;
use crate::arguments::{OnDoubt, Run};

/// How much sooner than a doubt the command is frozen, since the guardian needs time to wake.
const MARGIN: Duration = Duration::from_millis(25);

/// The shortest time between two beats.
const MIN_INTERVAL: Duration = Duration::from_millis(5);

/// How long after a late beat a stop of the command may still be the guardian's.
const THAW_TIME: Duration = Duration::from_secs(1);

pub struct Heartbeat<'a> {
    guard: &'a Guard,
    guardian: &'a Guardian,
    on_doubt: OnDoubt,
    /// While renewals succeed, this stops the command of a frozen `dlock` well before its lock ends.
    longest: Duration,
    /// When the guardian freezes the command, unless there is another beat.
    deadline: Instant,
    last_late_beat: Option<Instant>,
}

impl<'a> Heartbeat<'a> {
    /// Sends the first beat.
    pub fn start(guard: &'a Guard, guardian: &'a Guardian, options: &Run) -> Self {
        let mut heartbeat = Self {
            guard,
            guardian,
            on_doubt: options.on_doubt,
            longest: options.lease / 2,
            deadline: Instant::now(),
            last_late_beat: None,
        };
        heartbeat.beat();
        heartbeat.last_late_beat = None;
        heartbeat
    }

    /// Lets the command run for as long as it is sure to have no rival, and says when to do so again.
    /// `None` means that it must not run now.
    pub fn beat(&mut self) -> Option<Duration> {
        // Read first, so that a stall from here on can only shorten the time allowed.
        let now = Instant::now();
        let (confirmed, left) = (self.guard.confirmed_for(), self.guard.time_left());
        let safe = match self.on_doubt {
            OnDoubt::Pause if confirmed < left => confirmed.saturating_sub(MARGIN),
            _ => left,
        };
        let span = safe.min(self.longest);
        if span.is_zero() {
            return None;
        }
        self.allow_until(now + span);
        Some((span / 4).max(MIN_INTERVAL))
    }

    /// Lets the command run until `deadline`, whatever has become of its lock.
    pub fn allow_until(&mut self, deadline: Instant) {
        self.guardian.beat(deadline);
        let now = Instant::now();
        if now >= self.deadline {
            self.last_late_beat = Some(now);
        }
        self.deadline = deadline;
    }

    /// Whether a stop of the command that is seen now may be the guardian's doing.
    pub fn has_lapsed(&self) -> bool {
        let lately = |beat: Instant| beat.elapsed() < THAW_TIME;
        Instant::now() >= self.deadline || self.last_late_beat.is_some_and(lately)
    }

    /// Beats from another thread while `start` blocks this one. A command that is frozen before its `exec`
    /// would otherwise never be thawed, and `start` would never return.
    pub fn during<T>(&mut self, start: impl FnOnce() -> T) -> T {
        let (starting, started) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                while self.guard.is_held() {
                    let pause = self.beat().unwrap_or(MIN_INTERVAL);
                    if started.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                        return;
                    }
                }
                self.guardian.kill_command();
            });
            let _starting = starting;
            start()
        })
    }
}
