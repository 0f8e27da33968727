//! What writing and reading a record have in common.

use crate::backend::rules::op::{Micros, Op};

/// What every record starts with: the version of the format.
pub const VERSION: &str = "1 ";

/// What every remark starts with. `OWNER:KIND` follows, and perhaps a text.
pub const REMARK: &str = "kept 0 0 0 00000000000000000000000000000000 x 0 ";

pub struct Record<'a> {
    /// The text before the operations.
    pub header: &'a str,
    pub time: Micros,
    pub stamp: Stamp,
    pub floor: i64,
    pub ops: Vec<Op>,
}

/// Tells one write from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(pub i64);

impl Stamp {
    /// In place of a write's stamp, this marks a snapshot.
    pub const SNAPSHOT: Self = Self(0);

    /// The client's id is mixed in because `fastrand` may be seeded alike in two processes.
    pub fn random(client: u64) -> Self {
        Self(((fastrand::u64(..) ^ client) >> 4) as i64 + 1)
    }
}
