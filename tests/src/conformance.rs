//! Hands a running deployment to the conformance suite.

use std::sync::Arc;
use std::time::Duration;

/// Something that a store may refuse with `Error::Unsupported`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// The read side of a read-write lock.
    Readers,
    /// Semaphores.
    Semaphore,
    /// Elections.
    Election,
    /// `min_hold`.
    MinHold,
}

type ProxiedUrl = Arc<dyn Fn(&[u16]) -> String + Send + Sync>;
type Leftovers = Arc<dyn Fn() -> Vec<String> + Send + Sync>;

/// A running store that nothing else uses, and what the suite must know about it.
///
/// ```no_run
/// # use dlock_tests::conformance::{Deployment, Feature};
/// # let port = 0;
/// # fn nodes_under_the_prefix(_: u16) -> Vec<String> { Vec::new() }
/// Deployment::new(format!("zk://127.0.0.1:{port}"))
///     .proxied([port], |ports| format!("zk://127.0.0.1:{}", ports[0]))
///     .unsupported([Feature::MinHold])
///     .leftovers(move || nodes_under_the_prefix(port))
///     .run();
/// ```
#[must_use = "call `run`"]
pub struct Deployment {
    url: String,
    proxied: Option<(Vec<u16>, ProxiedUrl)>,
    unsupported: Vec<Feature>,
    exemptions: Vec<(&'static str, &'static str)>,
    min_lease: Duration,
    leftovers: Option<Leftovers>,
}

impl Deployment {
    /// The store at `url`, which other processes can reach too unless it is `memory://`.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            proxied: None,
            unsupported: Vec::new(),
            exemptions: Vec::new(),
            min_lease: Duration::ZERO,
            leftovers: None,
        }
    }

    /// Enables the cases with link faults. Each starts its own proxies to `ports`, and gives their ports,
    /// in the same order, to `url`. All of that URL's traffic must pass through them.
    pub fn proxied(
        mut self,
        ports: impl IntoIterator<Item = u16>,
        url: impl Fn(&[u16]) -> String + Send + Sync + 'static,
    ) -> Self {
        self.proxied = Some((ports.into_iter().collect(), Arc::new(url)));
        self
    }

    /// What the store refuses. The suite checks that it does.
    pub fn unsupported(mut self, features: impl IntoIterator<Item = Feature>) -> Self {
        self.unsupported.extend(features);
        self
    }

    /// Reports one case as not applicable, for a reason that the backend's page documents.
    pub fn exempt(mut self, case: &'static str, reason: &'static str) -> Self {
        self.exemptions.push((case, reason));
        self
    }

    /// The lease to which the store rounds up shorter ones.
    pub fn min_lease(mut self, lease: Duration) -> Self {
        self.min_lease = lease;
        self
    }

    /// Names what is in the store, apart from a fixed set of counters and the like. After the last case
    /// it is polled until it is empty. It may block, as with [`block_on`](crate::block_on).
    pub fn leftovers(mut self, list: impl Fn() -> Vec<String> + Send + Sync + 'static) -> Self {
        self.leftovers = Some(Arc::new(list));
        self
    }

    /// Runs every case, from a plain `#[test]`, and panics with the names of those that fail.
    pub fn run(self) {
        let Self {
            url,
            proxied,
            unsupported,
            exemptions,
            min_lease,
            leftovers,
        } = self;
        drop((url, proxied, unsupported, exemptions, min_lease, leftovers));
        unimplemented!("the conformance suite has no cases yet");
    }
}
