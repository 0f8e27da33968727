//! Every tracing event and metric about a hold, kept apart from the logic that they describe.

use tracing::{Span, debug, warn};

use self::meter::Meter;
use crate::backend::StoreError;
use crate::clock::Moment;
use crate::error::OWN_TASK_ADVICE;
use crate::{Error, LossReason, Process};

/// Reports on one call's wait and hold, in the span of that call, from whichever thread learns the news.
#[derive(Debug)]
pub(crate) struct Probe {
    span: Option<Box<Span>>,
    meter: Meter,
}

/// News that the registry learns on a caller's behalf.
#[derive(Debug)]
pub(crate) enum Notice {
    Waiting(Option<Process>),
    Lost(LossReason),
    CleanupFailed(StoreError),
}

impl Probe {
    pub fn new(label: &'static str) -> Self {
        let span = Span::current();
        Self {
            span: (!span.is_none()).then(|| Box::new(span)),
            meter: Meter::new(label),
        }
    }

    pub fn notice(&self, key: &str, notice: Notice) {
        let _entered = self.span.as_ref().map(|span| span.enter());
        match notice {
            Notice::Waiting(holder) => {
                let holder = holder.map(tracing::field::display);
                debug!(target: "dlock", key = ?key, holder, "waiting for the lock");
            }
            Notice::Lost(reason) => {
                warn!(target: "dlock", key = ?key, %reason, "lock lost");
                self.meter.lost();
            }
            Notice::CleanupFailed(error) => {
                warn!(target: "dlock", key = ?key, %error, "releasing the lock failed; retrying");
            }
        }
    }

    pub fn waiting_for_own_task(key: &str) {
        warn!(target: "dlock", key = ?key, "waiting for a lock that this task took: {OWN_TASK_ADVICE}");
    }

    pub fn granted(&self, key: &str, fence: u64, asked_at: Moment) {
        debug!(target: "dlock", key = ?key, fence, waited = ?(Moment::now() - asked_at), "lock granted");
        self.meter.granted(asked_at);
    }

    pub fn refused(&self, error: &Error) {
        debug!(target: "dlock", key = ?error.key().unwrap_or_default(), %error, "lock not granted");
        if error.is_busy() {
            self.meter.busy();
        }
    }

    pub fn dropped(&self) {
        self.meter.dropped();
    }
}

pub(crate) fn store_failing(error: &StoreError) {
    warn!(target: "dlock", %error, "requests to the store are failing");
}

pub(crate) fn store_recovered() {
    tracing::info!(target: "dlock", "the store answers again");
}

#[cfg(feature = "metrics")]
mod meter {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use metrics::{counter, gauge, histogram};

    use crate::clock::Moment;

    #[derive(Debug)]
    pub struct Meter {
        label: &'static str,
        /// Zero until the grant.
        granted_at: AtomicU64,
    }

    impl Meter {
        pub fn new(label: &'static str) -> Self {
            let granted_at = AtomicU64::new(0);
            Self { label, granted_at }
        }

        pub fn granted(&self, asked_at: Moment) {
            let now = Moment::now();
            self.granted_at.store(now.0, Relaxed);
            histogram!("dlock_wait_seconds", "key" => self.label).record(now - asked_at);
            gauge!("dlock_held", "key" => self.label).increment(1);
        }

        pub fn dropped(&self) {
            let granted_at = Moment(self.granted_at.swap(0, Relaxed));
            if granted_at != Moment::ZERO {
                let held = Moment::now() - granted_at;
                histogram!("dlock_hold_seconds", "key" => self.label).record(held);
                gauge!("dlock_held", "key" => self.label).decrement(1);
            }
        }

        pub fn busy(&self) {
            counter!("dlock_busy_total", "key" => self.label).increment(1);
        }

        pub fn lost(&self) {
            counter!("dlock_lost_total", "key" => self.label).increment(1);
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod meter {
    #[derive(Debug)]
    pub struct Meter;

    impl Meter {
        pub fn new(_: &'static str) -> Self {
            Self
        }

        pub fn granted(&self, _: crate::clock::Moment) {}

        pub fn dropped(&self) {}

        pub fn busy(&self) {}

        pub fn lost(&self) {}
    }
}
