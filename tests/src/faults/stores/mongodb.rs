//! MongoDB, as a replica set and alone.

use super::StoreFault::{Crash, Freeze, Link, Switch};
use super::{Blow, LINK_FAULTS, Links, Store, StoreFault, consensus, crash, freeze};
use crate::servers::ensemble::Ensemble;
use crate::servers::mongodb::{MongoDb, Standalone, keys};

impl Store for MongoDb {
    fn ports(&self) -> Vec<u16> {
        Vec::new()
    }

    fn url(&self, _: &[u16]) -> String {
        Ensemble::url(self)
    }

    fn faults(&self) -> Vec<StoreFault> {
        [&consensus::FAULTS[..], &[Switch], &LINK_FAULTS].concat()
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        match blow.fault {
            Link(fault) => fault.strike(&[self.link(self.leader())], blow.length),
            Switch => self.step_down(),
            _ => consensus::strike(self, blow),
        }
        consensus::settle(self);
    }

    fn names(&self) -> Vec<String> {
        keys(self.own_port(self.leader())).expect("list the documents")
    }
}

impl Store for Standalone {
    fn ports(&self) -> Vec<u16> {
        vec![self.port]
    }

    fn url(&self, ports: &[u16]) -> String {
        MongoDb::url_at(ports[0])
    }

    fn faults(&self) -> Vec<StoreFault> {
        vec![Crash, Freeze]
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        if blow.fault == Freeze {
            return freeze(&self.server, blow.length);
        }
        crash(&self.server, blow.length);
        self.restart_with(&[]);
    }

    fn names(&self) -> Vec<String> {
        keys(self.port).expect("list the documents")
    }
}
