//! Every tracing event and metric about a hold, kept apart from the logic that they describe.
//!
//! A subscriber or a recorder is the user's code, which can block or panic. So it runs on the caller's own
//! task or on the [`reporter`]'s thread, and never on a driver's thread or under the registry's lock.

mod forwarding;
#[cfg_attr(not(feature = "metrics"), path = "no_meter.rs")]
mod meter;
pub(crate) mod reporter;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing::{Span, debug, info, warn};

pub(crate) use self::forwarding::Forwarding;
use self::meter::{Meter, Series};
use crate::backend::{Key, StoreError};
use crate::clock::Moment;
use crate::error::OWN_TASK_ADVICE;
use crate::{Error, LossReason, Process};

/// Reports one call's wait and hold, on that call's own task.
pub(crate) struct CallObserver {
    span: Option<Arc<Span>>,
    meter: Meter,
}

/// Lets the registry report on a call. Dropping it runs none of the user's code.
#[derive(Clone, Debug)]
pub(crate) struct CallReporter {
    span: Weak<Span>,
    series: Series,
}

/// News that the registry learns on a caller's behalf.
#[derive(Debug)]
pub(crate) enum Notice {
    Waiting(Option<Process>),
    WaitingForOwnTask,
    Lost(LossReason),
    Delayed,
    ReleaseFailed(StoreError),
}

/// News about a client's store.
#[derive(Debug)]
pub(crate) enum StoreNotice {
    Failed {
        error: StoreError,
        is_first: bool,
    },
    Recovered,
    /// The number of holds in doubt has changed.
    Doubt {
        before: usize,
        after: usize,
    },
}

impl CallObserver {
    pub fn new(label: &'static str, now: Moment) -> Self {
        let span = Span::current();
        Self {
            span: (!span.is_none()).then(|| Arc::new(span)),
            meter: Meter::new(label, now),
        }
    }

    pub fn reporter(&self) -> CallReporter {
        CallReporter {
            span: self.span.as_ref().map_or_else(Weak::new, Arc::downgrade),
            series: self.meter.series(),
        }
    }

    /// The call has to wait: for another task of this process, or for the store's answer.
    pub fn waiting(&mut self, key: &str, is_blocked: bool) {
        if is_blocked {
            debug!(target: "dlock", key = ?key, "waiting for the lock");
        }
        self.meter.waiting();
    }

    pub fn granted(&mut self, key: &str, fence: u64, asked_at: Moment, now: Moment) {
        debug!(target: "dlock", key = ?key, fence, waited = ?(now - asked_at), "lock granted");
        self.meter.granted(now);
    }

    /// The call has its answer without a hold: an error, or a kept value.
    pub fn not_granted(&mut self, error: Option<&Error>) {
        if let Some(error) = error {
            debug!(target: "dlock", key = ?error.key().unwrap_or_default(), %error, "lock not granted");
        }
        self.meter.not_granted(error);
    }

    /// With `has_notice`, the reporter may still have something to say in this call's span.
    pub fn ended(&mut self, now: Moment, has_notice: bool) {
        self.meter.ended(now);
        if let Some(span) = self.span.take_if(|_| has_notice) {
            reporter::submit(move || drop(span));
        }
    }
}

impl CallReporter {
    pub fn report(&self, key: &Key, notice: Notice) {
        if matches!(notice, Notice::Waiting(_)) && LevelFilter::current() < LevelFilter::DEBUG {
            return;
        }
        let (call, key) = (self.clone(), key.clone());
        reporter::submit(move || call.emit(&key, notice));
    }

    fn emit(&self, key: &str, notice: Notice) {
        static HAS_WARNED_OF_DELAY: AtomicBool = AtomicBool::new(false);
        let span = self.span.upgrade();
        let _entered = span.as_ref().map(|span| span.enter());
        match notice {
            Notice::Waiting(holder) => {
                let holder = holder.map(tracing::field::display);
                debug!(target: "dlock", key = ?key, holder, "waiting for the lock");
            }
            Notice::WaitingForOwnTask => {
                warn!(target: "dlock", key = ?key, "waiting for a lock that this task took: {OWN_TASK_ADVICE}");
            }
            Notice::Lost(reason) => {
                self.series.lost();
                warn!(target: "dlock", key = ?key, %reason, "lock lost");
            }
            Notice::Delayed => {
                self.series.delayed();
                if !HAS_WARNED_OF_DELAY.swap(true, Relaxed) {
                    warn!(
                        target: "dlock", key = ?key,
                        "a locked body was interrupted, so its key stays taken for the lock delay; to \
                         let such bodies run to their end, use on_cancel = \"finish\" or \
                         dlock::axum::FinishLayer"
                    );
                }
            }
            Notice::ReleaseFailed(error) => {
                warn!(target: "dlock", key = ?key, %error, "releasing the lock failed; retrying");
            }
        }
    }
}

impl StoreNotice {
    pub fn report(self) {
        reporter::submit(move || match self {
            Self::Failed { error, is_first } => {
                meter::store_failed(&error);
                if is_first {
                    warn!(target: "dlock", %error, "requests to the store are failing");
                }
            }
            Self::Recovered => info!(target: "dlock", "the store answers again"),
            Self::Doubt { before, after } => {
                meter::doubt_changed(before, after);
                if before == 0 {
                    warn!(target: "dlock", holds = after, "holds are in doubt, and their bodies are paused until the store confirms them");
                } else if after == 0 {
                    info!(target: "dlock", "no hold is in doubt any more");
                }
            }
        });
    }
}

/// Warns of something that a store lacks. Logged on a driver's thread, it could reach the `log` crate there.
#[cfg(any(feature = "redis", feature = "postgres"))]
pub(crate) fn store_lacks(text: &'static str) {
    reporter::submit(move || warn!(target: "dlock", "{text}"));
}

/// Records how long the store took to answer a request.
pub(crate) fn round_trip(span: Duration) {
    meter::round_trip(span);
}
