//! Sleeps that end on time. Tokio's own timer ticks once a millisecond, which would swamp the figures.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, oneshot};

/// A kernel timer. It wakes its task as a socket would, with no thread of its own and no spinning.
pub struct Timer(AsyncFd<OwnedFd>);

impl Timer {
    #[allow(
        deprecated,
        reason = "it is sound for an owned descriptor, and its successor is unsafe"
    )]
    pub fn new() -> Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK)?;
        Ok(Self(AsyncFd::with_interest(timer, Interest::READABLE)?))
    }

    pub async fn sleep_until(&mut self, due: Instant) -> Result<()> {
        loop {
            let left = due.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(());
            }
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: left.try_into()?,
            };
            // Setting it also clears the last expiry, so it need not be read.
            timerfd_settime(self.0.get_ref(), TimerfdTimerFlags::empty(), &once)?;
            self.0.readable().await?.clear_ready();
        }
    }
}

/// Sleeps of one length for any number of tasks, on one [`Timer`].
#[derive(Clone)]
pub struct Pauses {
    length: Duration,
    sleepers: mpsc::UnboundedSender<(Instant, oneshot::Sender<()>)>,
}

impl Pauses {
    pub fn start(length: Duration) -> Result<Self> {
        let mut timer = Timer::new()?;
        let (sleepers, mut queue) = mpsc::unbounded_channel::<(_, oneshot::Sender<()>)>();
        tokio::spawn(async move {
            while let Some((due, wake)) = queue.recv().await {
                timer.sleep_until(due).await?;
                let _ = wake.send(());
            }
            anyhow::Ok(())
        });
        Ok(Self { length, sleepers })
    }

    pub async fn pause(&self) -> Result<()> {
        let (wake, woken) = oneshot::channel();
        self.sleepers.send((Instant::now() + self.length, wake))?;
        Ok(woken.await?)
    }
}
