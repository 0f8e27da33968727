//! A load that dlock and its peers take turns at, and what is asked of dlock there.

use protocol::{Library, Load, Schedule, Store};

pub const DLOCK: [Library; 2] = [Library::Macro, Library::Guard];

#[derive(Clone)]
pub struct Comparison {
    pub store: Store,
    pub processes: usize,
    pub load: Load,
    pub demand: Demand,
    /// Keys are padded to about this many bytes.
    pub key_bytes: usize,
    /// How many usual turns one of this row's lasts.
    pub stretch: u32,
    /// From the one that is expected to lead.
    pub peers: &'static [Library],
    /// Shown beside the peers, but not a peer.
    pub beside: Option<Library>,
    pub targets: Vec<Target>,
}

/// What starts the calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Demand {
    /// Each task calls again as soon as its last call returns.
    BackToBack,
    /// This many arrive each second, at random times.
    Steady(u32),
    /// Requests reach an axum server, at the highest rate that it answers in time.
    Http,
}

/// Each is asked of dlock both through the attribute and through guards.
#[derive(Clone, Copy)]
pub enum Target {
    /// At most this part of the fastest peer's.
    AddedTime(f64),
    /// Of client and server, at most this many times the fastest peer's.
    AddedCpu(f64),
    /// No longer than the fastest peer's.
    P99,
    /// At least this many times the fastest peer's rate.
    Speed(f64),
    /// For each cycle, no more than the fastest peer's.
    ClientCpu,
    /// What a cycle takes beyond its time under local locks is at most this part of the fastest peer's.
    Idle(f64),
    /// At least this part of the rate under local locks.
    OfLocal(f64),
    /// At least this part of the gap between the fastest peer's rate and that with no lock is closed.
    GapClosed(f64),
    /// Every process gets at least this part of an equal share.
    FairShare(f64),
    /// At most this part of the fastest peer's.
    LongestWait(f64),
}

impl Comparison {
    pub fn new(store: Store, load: Load, peers: &'static [Library]) -> Self {
        Self {
            store,
            processes: 1,
            load,
            demand: Demand::BackToBack,
            key_bytes: 0,
            stretch: 1,
            peers,
            beside: None,
            targets: Vec::new(),
        }
    }

    pub fn processes(self, processes: usize) -> Self {
        Self { processes, ..self }
    }

    pub fn stretch(self, stretch: u32) -> Self {
        Self { stretch, ..self }
    }

    pub fn beside(self, beside: Option<Library>) -> Self {
        Self { beside, ..self }
    }

    /// The ways in which dlock is called.
    pub fn ours(&self) -> &'static [Library] {
        match (self.demand, self.load.schedule) {
            (Demand::Http, _) => &[Library::Macro],
            // The attribute is for async functions.
            (_, Schedule::Blocking) => &[Library::Guard],
            _ => &DLOCK,
        }
    }

    pub fn is_steady(&self) -> bool {
        matches!(self.demand, Demand::Steady(_))
    }
}
