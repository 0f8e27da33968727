//! Stands in for dlock's `registry/sync.rs`, and can plant a bug in it.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

pub use loom::sync::atomic::AtomicBool;
use tokio::sync::futures::Notified;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    RelaxedStores,
    /// An update is a load and then a store.
    SplitUpdates,
    NoFences,
}

thread_local! {
    /// All of loom's threads run on the test's one.
    pub static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

fn has(bug: Bug) -> bool {
    PLANTED.get() == Some(bug)
}

pub fn fence(order: Ordering) {
    if !has(Bug::NoFences) {
        loom::sync::atomic::fence(order);
    }
}

macro_rules! atomic {
    ($name:ident, $int:ty) => {
        #[derive(Debug, Default)]
        pub struct $name(loom::sync::atomic::$name);

        #[allow(dead_code)]
        impl $name {
            pub fn new(value: $int) -> Self {
                Self(value.into())
            }

            pub fn load(&self, order: Ordering) -> $int {
                self.0.load(order)
            }

            pub fn store(&self, value: $int, order: Ordering) {
                let is_weakened = has(Bug::RelaxedStores);
                self.0
                    .store(value, if is_weakened { Relaxed } else { order });
            }

            pub fn fetch_update(
                &self,
                set: Ordering,
                fetch: Ordering,
                mut update: impl FnMut($int) -> Option<$int>,
            ) -> Result<$int, $int> {
                if !has(Bug::SplitUpdates) {
                    return self.0.fetch_update(set, fetch, update);
                }
                let old = self.0.load(fetch);
                self.0.swap(update(old).ok_or(old)?, set);
                Ok(old)
            }

            pub fn fetch_add(&self, value: $int, order: Ordering) -> $int {
                self.split(order, |old| old.wrapping_add(value))
                    .unwrap_or_else(|| self.0.fetch_add(value, order))
            }

            pub fn fetch_sub(&self, value: $int, order: Ordering) -> $int {
                self.fetch_add(value.wrapping_neg(), order)
            }

            pub fn fetch_max(&self, value: $int, order: Ordering) -> $int {
                self.split(order, |old| old.max(value))
                    .unwrap_or_else(|| self.0.fetch_max(value, order))
            }

            /// Applies `update` in two steps, if that bug is planted.
            fn split(&self, order: Ordering, update: impl Fn($int) -> $int) -> Option<$int> {
                let old = has(Bug::SplitUpdates).then(|| self.0.load(Acquire))?;
                self.0.swap(update(old), order);
                Some(old)
            }
        }
    };
}

atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);

/// As `once_cell`'s, whose pointer is loom's flag here. Loom switches threads only at its own types, so
/// setting the flag and the value is one step.
#[derive(Debug)]
pub struct OnceBox<T> {
    is_set: AtomicBool,
    value: OnceLock<Box<T>>,
}

impl<T> OnceBox<T> {
    pub fn new() -> Self {
        Self {
            is_set: AtomicBool::new(false),
            value: OnceLock::new(),
        }
    }

    pub fn get(&self) -> Option<&T> {
        let is_set = self.is_set.load(Acquire);
        self.value.get().filter(|_| is_set).map(Box::as_ref)
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> Box<T>) -> &T {
        self.get().unwrap_or_else(|| {
            let value = make();
            let _ = self.is_set.compare_exchange(false, true, Release, Acquire);
            self.value.get_or_init(|| value)
        })
    }
}

/// Tokio's own, with a counter that shows loom how it orders memory.
#[derive(Debug, Default)]
pub struct Notify {
    calls: loom::sync::atomic::AtomicU32,
    inner: tokio::sync::Notify,
}

impl Notify {
    pub fn notified(&self) -> Notified<'_> {
        self.calls.fetch_add(0, Acquire);
        self.inner.notified()
    }

    pub fn notify_waiters(&self) {
        self.calls.fetch_add(1, AcqRel);
        self.inner.notify_waiters();
    }
}
