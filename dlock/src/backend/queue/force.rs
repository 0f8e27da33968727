//! Taking a key from its holders.
//!
//! In one transaction, a holder's entry is removed, a stand-in goes to the front of the queue for one grace
//! period, and the store's marker changes. A holder that hears of neither has no confirmation of its epoch
//! by the time that the stand-in goes, so its body has stopped.

use std::time::Duration;

use super::entry::Entry;
use super::record::Record;
use super::store::Removal;
use super::{Queues, Result, turn};
use crate::HoldState;
use crate::backend::{ForceTarget, ForceUnlock, Forced, Owner, StoreError, Terms};

/// So many removals fit in one transaction.
const REMOVALS_PER_REQUEST: usize = 64;

/// Time for the request that removes a stand-in, so that a caller who waits and then exits leaves none.
const REMOVAL_TIME: Duration = Duration::from_millis(100);

impl Queues {
    pub(super) async fn force(&self, key: &str, how: &ForceUnlock) -> Result<Forced> {
        let queue = self.queue(key).await?;
        let is_target = |entry: &&Entry| match &how.target {
            ForceTarget::All => true,
            ForceTarget::Holder(id) => entry.public_id() == *id,
            ForceTarget::Value => entry.state == HoldState::Done,
        };
        let mut removals = Vec::new();
        let mut free_in = Duration::ZERO;
        for entry in turn::holders(&queue).iter().filter(is_target) {
            if entry.permanent {
                return Err(permanent(entry));
            }
            let stand_in = match entry.state {
                _ if how.immediate || self.grace.is_zero() => None,
                HoldState::Live => Some(self.stand_in(entry)),
                HoldState::Grace => {
                    let left = entry.record.as_ref().and_then(Record::time_left);
                    free_in = free_in.max(left.unwrap_or(self.grace));
                    continue;
                }
                _ => None,
            };
            let entry = entry.id.clone();
            removals.push(Removal { entry, stand_in });
        }

        let mut removed = false;
        for removals in removals.chunks(REMOVALS_PER_REQUEST) {
            let stands_in = removals.iter().any(|removal| removal.stand_in.is_some());
            let session = match stands_in && !self.can_pin {
                true => self.sessions.outlasting(self.grace).await?,
                false => self.sessions.any().await?,
            };
            if session.remove(key, removals, true).await? {
                removed = true;
                if stands_in {
                    free_in = self.grace + REMOVAL_TIME;
                }
            }
        }
        Ok(Forced::new(removed, free_in))
    }

    /// It has a random owner, so that no earlier attempt's timer can remove it.
    fn stand_in(&self, holder: &Entry) -> (Owner, Record) {
        let unknown = || Record::new(&Terms::new(holder.mode, self.grace), self.context.process());
        let record = holder.record.clone().unwrap_or_else(unknown);
        let owner = Owner::from_u128(fastrand::u128(..));
        (owner, record.ended(HoldState::Grace, self.grace))
    }
}

fn permanent(entry: &Entry) -> StoreError {
    StoreError::config(format!(
        "it is blocked by the permanent entry {:?}, which may be someone's data; \
         remove that with the store's own tools, or use another prefix",
        String::from_utf8_lossy(&entry.id.name)
    ))
}
