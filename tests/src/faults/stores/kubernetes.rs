//! A Kubernetes API server, on three etcd members.

use super::StoreFault::{Crash, CrashLeader, Freeze, FreezeLeader};
use super::{Blow, Links, Store, StoreFault, crash, freeze};
use crate::servers::kubernetes::{Kubernetes, USER};

impl Store for Kubernetes {
    fn ports(&self) -> Vec<u16> {
        vec![self.port]
    }

    /// At the default rate, a worker would spend most of a run waiting for its turn.
    fn url(&self, ports: &[u16]) -> String {
        self.url_at(USER, ports[0]) + "&qps=200"
    }

    /// The API server takes many leases to start, so it seldom crashes.
    fn faults(&self) -> Vec<StoreFault> {
        [&[Freeze, CrashLeader, FreezeLeader].repeat(3)[..], &[Crash]].concat()
    }

    fn strike(&self, blow: Blow<StoreFault>, links: &Links) {
        match blow.fault {
            Freeze => freeze(&self.server, blow.length),
            Crash => {
                crash(&self.server, blow.length);
                self.server.restart();
            }
            _ => self.etcd.strike(blow, links),
        }
        self.wait_until_ready();
    }

    fn names(&self) -> Vec<String> {
        self.leases()
    }
}
