//! Giving one entry a lease of its own, for a fixed lease, a minimum hold, a delay or a kept value.

use std::time::Duration;

use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp};

use super::lease::Lease;
use crate::backend::queue::Result;
use crate::backend::queue::record::{ENDED_TAG, Record};
use crate::backend::{Owner, StoreError};

/// Longer spans get no timer to end them on time. etcd's rounding hardly shows, and there may be very many.
const LONGEST_TIMER: Duration = Duration::from_secs(60);

impl Lease {
    pub async fn move_to_own_lease(
        &self,
        key: &str,
        owner: Owner,
        span: Duration,
        ended: Option<&Record>,
    ) -> Result<bool> {
        let name = self.cluster.layout.entry(key, &owner.to_hex());
        let mut found = self.cluster.get(name.clone(), GetOptions::new()).await?;
        let Some(stored) = found.take_kvs().pop() else {
            return Ok(false);
        };
        if stored.value().starts_with(ENDED_TAG.as_bytes()) {
            // An earlier reply was lost.
            return Ok(ended.is_some());
        }
        let (lease, _) = self.cluster.grant(span).await?;
        let unchanged =
            Compare::mod_revision(name.clone(), CompareOp::Equal, stored.mod_revision());
        let value = ended.map_or_else(|| stored.value().into(), Record::to_bytes);
        let put = TxnOp::put(name, value, Some(PutOptions::new().with_lease(lease)));
        let txn = Txn::new().when([unchanged]).and_then([put]);
        if !self.cluster.txn(txn).await?.succeeded() {
            self.discard(lease);
            return Err(StoreError::unavailable(
                "the entry changed while its lease was being set",
            ));
        }
        self.discard(stored.lease());
        if ended.is_some() && span <= LONGEST_TIMER {
            self.cluster.revoke_after(lease, span);
        }
        Ok(true)
    }
}
