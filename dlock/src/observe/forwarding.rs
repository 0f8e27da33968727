//! Moves the events that backends and their drivers log off the driver's thread.

use std::fmt;
use std::sync::LazyLock;

use tracing::dispatcher::{self, DefaultGuard, Dispatch};
use tracing::field::{Field, Value, display};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};

use super::reporter;

/// Fields after this many are left out.
const MAX_FIELDS: usize = 16;

/// While it lives, this thread's events reach the user's subscriber through the [`reporter`].
#[derive(Default)]
pub(crate) struct Forwarding(Option<DefaultGuard>);

impl Forwarding {
    /// Does nothing until the process has a subscriber, since the first one that is set anywhere stops
    /// `tracing` from passing events to the `log` crate.
    pub fn engage(&mut self) {
        if self.0.is_none() && dispatcher::has_been_set() {
            static FORWARDER: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Forwarder));
            self.0 = Some(dispatcher::set_default(&FORWARDER));
        }
    }
}

struct Forwarder;

impl Subscriber for Forwarder {
    /// It wants nothing for itself, and is asked about whatever another subscriber wants.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::never()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let (metadata, mut fields) = (event.metadata(), Vec::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            fields.push((field.clone(), display(format!("{value:?}"))));
        });
        reporter::submit(move || {
            let Some((filler, _)) = fields.first() else {
                return;
            };
            let values: [_; MAX_FIELDS] = std::array::from_fn(|index| match fields.get(index) {
                Some((field, text)) => (field, Some(text as &dyn Value)),
                None => (filler, None),
            });
            let values = metadata.fields().value_set(&values);
            dispatcher::get_default(|subscriber| {
                if subscriber.enabled(metadata) {
                    subscriber.event(&Event::new(metadata, &values));
                }
            });
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
