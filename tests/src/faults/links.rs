//! The network between workers and the store.

use std::thread::sleep;
use std::time::Duration;

use super::WORKERS;
use crate::proxy::{Direction, Proxy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkFault {
    Delay(Direction),
    /// Bytes are held back, and delivered late.
    Silence(Direction),
    /// Bytes are held back, and then lost with their connections.
    Swallow(Direction),
    Cut,
    Refuse,
    Strand,
}

impl LinkFault {
    pub const ALL: [Self; 10] = [
        Self::Delay(Direction::Requests),
        Self::Delay(Direction::Replies),
        Self::Silence(Direction::Requests),
        Self::Silence(Direction::Replies),
        Self::Silence(Direction::Both),
        Self::Swallow(Direction::Requests),
        Self::Swallow(Direction::Replies),
        Self::Cut,
        Self::Refuse,
        Self::Strand,
    ];

    pub fn strike(self, links: &[&Proxy], length: Duration) {
        for link in links {
            match self {
                Self::Delay(direction) => link.delay(direction, length / 5),
                Self::Silence(direction) | Self::Swallow(direction) => link.silence(direction),
                Self::Cut => link.cut(),
                Self::Refuse => link.refuse(),
                Self::Strand => link.strand(),
            }
        }
        sleep(length);
        for link in links {
            if let Self::Swallow(_) = self {
                link.cut();
            }
            link.delay(Direction::Both, Duration::ZERO);
            link.heal();
        }
    }
}

/// A link from each worker to each of the store's ports.
#[derive(Debug)]
pub struct Links(Vec<Vec<Proxy>>);

impl Links {
    pub fn start(ports: &[u16]) -> Self {
        let of_one_worker = |_| ports.iter().copied().map(Proxy::start).collect();
        Self((0..WORKERS).map(of_one_worker).collect())
    }

    pub fn of(&self, worker: usize) -> &[Proxy] {
        &self.0[worker]
    }

    /// Moves a store's one address to another server.
    pub fn retarget(&self, port: u16) {
        self.0.iter().flatten().for_each(|link| link.retarget(port));
    }
}
