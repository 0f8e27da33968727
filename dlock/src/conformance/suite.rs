//! What the suite is told about a store.

use std::fmt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use super::{Link, Report, Store, runner};

type NewLink = dyn Fn() -> (Store, Arc<dyn Link>) + Send + Sync;

/// Something that a store may refuse with [`Error::Unsupported`](crate::Error::Unsupported).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// The read side of a read-write lock.
    Readers,
    /// Semaphores.
    Semaphore,
    /// Elections.
    Election,
    /// `min_hold`.
    MinHold,
    /// [`Once`](crate::Once). The backend's [`Profile`](crate::backend::Profile) says whether it has it.
    Once,
    /// [`Guard::into_token`](crate::Guard::into_token). The profile says that too.
    HandOver,
}

/// One run of every case against one store.
///
/// Cases that need a [`link`](Self::link), a [`worker`](Self::worker) or [`leftovers`](Self::leftovers)
/// are reported as not applicable without it.
#[must_use = "call `run`"]
pub struct Suite {
    pub(super) store: Store,
    pub(super) link: Option<Box<NewLink>>,
    pub(super) worker: Option<Box<dyn Fn() -> Command + Send + Sync>>,
    pub(super) leftovers: Option<Box<dyn Fn() -> Vec<String> + Send + Sync>>,
    pub(super) unsupported: Vec<Feature>,
    pub(super) exemptions: Vec<(String, String)>,
    pub(super) filters: Vec<String>,
    pub(super) short_lease: Duration,
    pub(super) many_keys: usize,
}

impl Suite {
    /// A suite for a store that supports everything.
    pub fn new(store: Store) -> Self {
        let filters = std::env::var("DLOCK_CASES").unwrap_or_default();
        Self {
            store,
            link: None,
            worker: None,
            leftovers: None,
            unsupported: Vec::new(),
            exemptions: Vec::new(),
            filters: filters
                .split_terminator(',')
                .map(|part| part.trim().into())
                .collect(),
            // Long enough that a loaded machine renews in time.
            short_lease: Duration::from_secs(2),
            many_keys: 150,
        }
    }

    /// Enables the cases with network faults. Each calls `new_link` for a healthy link of its own, and
    /// the same store as reached through it.
    pub fn link<L: Link>(
        mut self,
        new_link: impl Fn() -> (Store, L) + Send + Sync + 'static,
    ) -> Self {
        self.link = Some(Box::new(move || {
            let (store, link) = new_link();
            (store, Arc::new(link))
        }));
        self
    }

    /// Enables the cases with other processes. The command's `main` must call [`work`](super::work) with a
    /// client of the same store, and then return.
    pub fn worker(mut self, command: impl Fn() -> Command + Send + Sync + 'static) -> Self {
        self.worker = Some(Box::new(command));
        self
    }

    /// Enables the last case, which polls `list` until it is empty. It names all that is in the store,
    /// apart from a fixed set of counters and the like. It is called outside any runtime.
    pub fn leftovers(mut self, list: impl Fn() -> Vec<String> + Send + Sync + 'static) -> Self {
        self.leftovers = Some(Box::new(list));
        self
    }

    /// What the store refuses. The cases that need it check instead that it is refused.
    pub fn unsupported(mut self, features: impl IntoIterator<Item = Feature>) -> Self {
        self.unsupported.extend(features);
        self
    }

    /// Reports the case with this full name as not applicable, for a reason that your docs should give too.
    pub fn exempt(mut self, case: impl Into<String>, reason: impl Into<String>) -> Self {
        self.exemptions.push((case.into(), reason.into()));
        self
    }

    /// The lease to which the store rounds up shorter ones.
    pub fn min_lease(mut self, lease: Duration) -> Self {
        self.short_lease = self.short_lease.max(lease);
        self
    }

    /// How many keys `keys::many_contended_keys_leave_nothing` uses: 150 by default.
    pub fn many_keys(mut self, count: usize) -> Self {
        self.many_keys = count;
        self
    }

    /// Runs only the cases whose names contain one of these, whatever `DLOCK_CASES` says.
    pub fn only(mut self, parts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.filters = parts.into_iter().map(Into::into).collect();
        self
    }

    pub(super) fn selects(&self, case: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|part| case.contains(part))
    }

    /// Runs the cases, on threads of its own, and blocks until all have ended.
    ///
    /// # Panics
    ///
    /// If no client can be built, an exemption names no case, or the filter leaves none.
    pub fn run(self) -> Report {
        runner::run(self)
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite")
            .field("unsupported", &self.unsupported)
            .field("exemptions", &self.exemptions)
            .finish_non_exhaustive()
    }
}
