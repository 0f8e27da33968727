//! Hands a running deployment to the conformance suite, with this harness's proxies and worker.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub use dlock::conformance::Feature;
use dlock::conformance::{Fault, Link, Store, Suite};

use crate::proxy::{Direction, Proxy};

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
#[derive(Debug)]
#[must_use = "call `run`"]
pub struct Deployment(Suite);

impl Deployment {
    /// The store at `url`, which other processes can reach too unless it is `memory://`.
    pub fn new(url: impl Into<String>) -> Self {
        let url = url.into();
        let suite = Suite::new(Store::url(&url));
        if url.starts_with("memory:") {
            return Self(suite);
        }
        Self(suite.worker(move || {
            let mut command = Command::new(worker_program());
            command.env("DLOCK_URL", &url);
            command
        }))
    }

    /// Enables the cases with link faults. Each starts its own proxies to `ports`, and gives their ports,
    /// in the same order, to `url`. All of that URL's traffic must pass through them.
    pub fn proxied(
        self,
        ports: impl IntoIterator<Item = u16>,
        url: impl Fn(&[u16]) -> String + Send + Sync + 'static,
    ) -> Self {
        let targets: Vec<_> = ports.into_iter().collect();
        self.linked(move || {
            let proxies: Vec<_> = targets.iter().copied().map(Proxy::start).collect();
            let ports: Vec<_> = proxies.iter().map(Proxy::port).collect();
            (url(&ports), proxies)
        })
    }

    /// As [`proxied`](Self::proxied), for a store that needs proxies of a special kind. Each case calls
    /// `start` for its own proxies and their URL.
    pub fn linked(self, start: impl Fn() -> (String, Vec<Proxy>) + Send + Sync + 'static) -> Self {
        Self(self.0.link(move || {
            let (url, proxies) = start();
            (Store::url(url), Proxies(proxies))
        }))
    }

    /// See [`Suite::unsupported`].
    pub fn unsupported(self, features: impl IntoIterator<Item = Feature>) -> Self {
        Self(self.0.unsupported(features))
    }

    /// See [`Suite::exempt`].
    pub fn exempt(self, case: &str, reason: &str) -> Self {
        Self(self.0.exempt(case, reason))
    }

    /// See [`Suite::min_lease`].
    pub fn min_lease(self, lease: Duration) -> Self {
        Self(self.0.min_lease(lease))
    }

    /// See [`Suite::many_keys`].
    pub fn many_keys(self, count: usize) -> Self {
        Self(self.0.many_keys(count))
    }

    /// See [`Suite::leftovers`]. It may block, as with [`block_on`](crate::block_on).
    pub fn leftovers(self, list: impl Fn() -> Vec<String> + Send + Sync + 'static) -> Self {
        Self(self.0.leftovers(list))
    }

    /// Runs every case, from a plain `#[test]`, and panics with the names of those that fail.
    #[track_caller]
    pub fn run(self) {
        self.0.run().assert_passed();
    }
}

/// Cargo says where the program is, unless the test binary was started by hand from its `deps` folder.
fn worker_program() -> PathBuf {
    std::env::var_os("CARGO_BIN_EXE_conformance-worker").map_or_else(
        || {
            let test = std::env::current_exe().expect("find the test binary");
            test.with_file_name("../conformance-worker")
        },
        PathBuf::from,
    )
}

struct Proxies(Vec<Proxy>);

impl Link for Proxies {
    fn inflict(&self, fault: Fault) {
        for proxy in &self.0 {
            match fault {
                Fault::Delay(delay) => proxy.delay(Direction::Both, delay),
                Fault::Silence => proxy.silence(Direction::Both),
                Fault::SilenceReplies => proxy.silence(Direction::Replies),
                Fault::Strand => proxy.strand(),
                Fault::Cut => proxy.cut(),
                Fault::Refuse => proxy.refuse(),
            }
        }
    }

    fn heal(&self) {
        for proxy in &self.0 {
            proxy.delay(Direction::Both, Duration::ZERO);
            proxy.heal();
        }
    }
}
