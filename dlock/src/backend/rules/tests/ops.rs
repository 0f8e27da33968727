//! Short ways to write operations.

use crate::backend::Owner;
use crate::backend::rules::op::{Claimant, Reason};
use crate::backend::rules::text::{Stamp, VERSION, after_time, snapshot};
use crate::backend::rules::{KeyState, Micros, Op};
use crate::info::{Mode, Process};

pub const SECOND: Micros = 1_000_000;
pub const GRACE: Micros = 2 * SECOND;
pub const TWO: Mode = Mode::Counted { permits: 2 };

pub fn owner(id: u8) -> Owner {
    Owner::from_u128(id.into())
}

pub fn process() -> Process {
    Process {
        host: "a host".into(),
        pid: 7,
    }
}

pub fn claimant(id: u8, mode: Mode) -> Claimant {
    Claimant {
        owner: owner(id),
        mode,
        process: process(),
        value: (id == 1).then(|| "it's\n\\,é".into()),
        note: None,
        lease: None,
    }
}

/// For one second.
pub fn take(id: u8, mode: Mode, wait: bool) -> Op {
    Op::Take {
        by: claimant(id, mode),
        span: SECOND,
        wait,
        once: false,
    }
}

pub fn renew(id: u8, span: Micros) -> Op {
    let owner = owner(id);
    Op::Renew { owner, span }
}

pub fn free(id: u8, keep: Micros) -> Op {
    free_as(id, keep, Reason::MinHold)
}

pub fn free_as(id: u8, keep: Micros, reason: Reason) -> Op {
    Op::Free {
        owner: owner(id),
        keep,
        reason,
    }
}

pub fn snapshot_of(state: &KeyState) -> String {
    snapshot(state, Stamp::SNAPSHOT)
}

pub fn line(time: Micros, ops: &[Op]) -> String {
    format!("{VERSION}{time}{}", after_time(Stamp(9), 0, ops))
}
