//! A monotonic clock that keeps counting while the machine is suspended, as a store's clock does.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

/// Nanoseconds since an arbitrary start. Arithmetic saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub u64);

impl Moment {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn now() -> Self {
        Self::ZERO + uptime()
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        let nanos = u64::try_from(span.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}

impl Sub for Moment {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Where a client reads the time.
#[derive(Clone, Debug, Default)]
pub(crate) enum Clock {
    #[default]
    System,
    /// That of a runtime whose time a test has paused.
    Runtime(Handle),
}

impl Clock {
    #[inline]
    pub fn now(&self) -> Moment {
        match self {
            Self::System => Moment::now(),
            Self::Runtime(runtime) => now_on(runtime),
        }
    }
}

#[cold]
fn now_on(runtime: &Handle) -> Moment {
    let _entered = runtime.enter();
    let now = since_start(tokio::time::Instant::now().into_std());
    // In whole microseconds, so that a test rounds its times alike whenever it is run.
    Moment(now.0 - now.0 % 1000)
}

/// Whether Tokio's clock stands still through a tick of the system's.
pub(crate) fn is_paused() -> bool {
    let (before, tick) = (tokio::time::Instant::now(), Instant::now());
    while Instant::now() == tick {
        std::hint::spin_loop();
    }
    tokio::time::Instant::now() == before
}

/// The offset keeps moments positive for a clock that was paused before the start was read.
fn since_start(now: Instant) -> Moment {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Moment::ZERO + (now + Duration::from_secs(3600)).saturating_duration_since(*START)
}

/// `Instant` stops during a suspend on Linux and macOS, so they are asked for the clock that does not.
#[cfg(unix)]
#[inline]
fn uptime() -> Duration {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let clock = rustix::time::ClockId::Boottime;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let clock = rustix::time::ClockId::Monotonic;
    let time = rustix::time::clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(unix))]
fn uptime() -> Duration {
    since_start(Instant::now()) - Moment::ZERO
}
