//! One entry of a queue.

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::record::Record;
use crate::backend::Owner;
use crate::{HoldState, Holder, Mode};

/// Tells an entry from all others of its queue, and from a later one of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryId {
    /// Lower is earlier.
    pub rank: i64,
    /// Within its queue.
    pub name: Vec<u8>,
}

/// What the store has in a queue. Anything that dlock cannot read counts as a live, exclusive contender.
#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    pub id: EntryId,
    pub owner: Option<Owner>,
    pub state: HoldState,
    pub mode: Mode,
    pub fence: Option<u64>,
    pub record: Option<Record>,
    pub lease_left: Option<Duration>,
    /// It belongs to no session, so it is no lock client's.
    pub permanent: bool,
}

impl Entry {
    pub fn sort(queue: &mut [Self]) {
        queue.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    }

    /// Whether `owner` holds or waits with this entry.
    pub fn is_live_for(&self, owner: Owner) -> bool {
        self.owner == Some(owner) && self.state == HoldState::Live
    }

    /// Its [`Holder::id`].
    pub fn public_id(&self) -> String {
        match self.owner {
            Some(owner) => owner.to_string(),
            None => percent_encode(&self.id.name, NON_ALPHANUMERIC).to_string(),
        }
    }

    pub fn to_holder(&self) -> Holder {
        let record = self.record.as_ref();
        let live = record.filter(|record| record.state == HoldState::Live);
        Holder {
            id: Some(self.public_id()),
            state: self.state,
            mode: self.mode,
            process: record.map(|record| record.process.clone()),
            fence: self.fence,
            age: live.map(Record::age),
            lease_left: record.and_then(Record::time_left).or(self.lease_left),
            value: live.and_then(|record| record.value.as_deref().map(Into::into)),
            note: record.and_then(|record| record.note.as_deref().map(Into::into)),
        }
    }
}

/// The reverse of [`Owner`]'s `Display`.
pub(super) fn parse_owner(hex: &[u8]) -> Option<Owner> {
    let owner = Owner::from_u128(u128::from_str_radix(str::from_utf8(hex).ok()?, 16).ok()?);
    (owner.to_hex() == hex).then_some(owner)
}
