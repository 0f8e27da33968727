//! Servers of object storage.

use super::{Blow, Links, Store, StoreFault, crash, freeze};
use crate::servers::object::{ObjectServer, Service};

pub struct Bucket {
    server: ObjectServer,
    service: Service,
    faults: &'static [StoreFault],
}

impl Bucket {
    pub fn start(service: Service, faults: &'static [StoreFault]) -> Self {
        let server = ObjectServer::start(service);
        if service == Service::Minio {
            server.allow_anyone();
        }
        Self {
            server,
            service,
            faults,
        }
    }
}

impl Store for Bucket {
    fn ports(&self) -> Vec<u16> {
        vec![self.server.port()]
    }

    fn url(&self, ports: &[u16]) -> String {
        let url = self.service.url_at(ports[0]);
        match self.service {
            Service::Azurite => url,
            // S3 refuses the signature of a client whose clock is an hour out.
            _ => format!("{url}&skip_signature=true"),
        }
    }

    fn faults(&self) -> Vec<StoreFault> {
        self.faults.to_vec()
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        let process = &self.server.server;
        if blow.fault == StoreFault::Freeze {
            return freeze(process, blow.length);
        }
        crash(process, blow.length);
        process.restart();
        self.server.wait_until_ready();
    }

    /// Every object is meant to stay.
    fn names(&self) -> Vec<String> {
        Vec::new()
    }
}
