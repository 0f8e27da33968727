//! Locks on any store that can read, compare-and-swap, delete and list versioned records.
//!
//! Implement [`RecordStore`], and give a [`RecordBackend`] of it to
//! [`Client::with_backend`](crate::Client::with_backend). `docs/custom-stores.md` has a whole example.
//!
//! This is correct because a key's whole state is one record, and each change is a swap of the version
//! that it was worked out from. So all changes are in one order, and a late or repeated write fails.
//! An entry expires only when some client has seen its time pass on its own monotonic clock, or the
//! store has said how old the record is. A record is deleted only once the floor record covers its fences.

mod adapter;
mod observation;
mod rate_limit;
mod records;
mod store;
mod sweep;
mod tasks;
mod update;

pub use self::adapter::RecordBackend;
#[cfg(feature = "mongodb")]
pub(crate) use self::store::FLOOR_KEY;
pub use self::store::{
    Changes, Cleanup, Creation, Draft, Record, RecordPage, RecordStore, Version,
};
