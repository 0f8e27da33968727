//! Confirming that the servers which have a hold have forgotten nothing.
//!
//! A rival needs one of the servers of any majority that has the hold. So the hold is safe for a grace
//! period after every server of one such majority was seen in the epoch in which it had the hold. That
//! majority is the hold's [`Epoch::shard`], with one bit for each server.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;

use super::tally::Ballot;
use super::voters::Voters;
use crate::backend::redis::deployment::{combine_ids, most_telling, renew_instead};
use crate::backend::redis::node::Delivery;
use crate::backend::{Confirmation, Epoch, StoreError};

/// One for each bit of [`Epoch::shard`].
pub(super) const MAX_SERVERS: usize = u32::BITS as usize;

/// The epoch of these servers together, in whatever order they answered.
pub(super) fn joint_epoch<'a>(ballots: impl Iterator<Item = &'a Ballot>) -> Epoch {
    ballots.fold(Epoch { shard: 0, id: 0 }, |joint, ballot| {
        // A server that could not read its marker is never found in the same epoch again.
        let id = ballot.epoch.unwrap_or_else(|| fastrand::u64(..));
        Epoch {
            shard: joint.shard | 1 << ballot.server,
            id: joint.id ^ combine_ids(id, ballot.server as u64),
        }
    })
}

impl Voters {
    /// If only some of the epoch's servers answer, a renewal has to find the holds another majority.
    pub async fn confirm(
        self: &Arc<Self>,
        epoch: Epoch,
        grace: Duration,
    ) -> Result<Confirmation, StoreError> {
        let members = (0..self.servers.len()).filter(|server| epoch.shard >> server & 1 == 1);
        // Each request goes on by itself, so that a silent connection is still found out and replaced.
        let ask = |server| {
            let voters = self.clone();
            tokio::spawn(async move { voters.ask(server, &[], Delivery::Together).await })
        };
        let mut asking: FuturesUnordered<_> = members.map(ask).collect();
        let mut ballots = Vec::new();
        ballots.extend(asking.next().await.and_then(Result::ok));
        let _ = timeout(grace / 4, async {
            while let Some(ballot) = asking.next().await {
                ballots.extend(ballot.ok());
            }
        })
        .await;

        let joint = joint_epoch(ballots.iter().filter(|ballot| ballot.outcomes.is_ok()));
        let failures = ballots
            .into_iter()
            .filter_map(|ballot| ballot.outcomes.err());
        match joint.shard {
            all if all == epoch.shard => Ok(Confirmation::new(joint, grace)),
            0 if asking.is_empty() => Err(most_telling(failures.collect())),
            _ => Ok(renew_instead(epoch)),
        }
    }
}
