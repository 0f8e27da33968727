//! Telling whether etcd may have forgotten a holder.
//!
//! The marker is a key with a very long lease that nobody renews. A wipe removes it. A restore keeps it, but
//! every new leader starts its lease again. So the time that the lease has run is how long this leader has
//! served with this data, on the leader's monotonic clock.
//!
//! Each new connection reads that time, and grants nothing until it amounts to a grace period. Each grant,
//! renewal and confirmation reads the marker again, and a forced unlock changes its revision.

use etcd_client::{Client, Compare, CompareOp, Error, PutOptions, Txn, TxnOp};

use super::layout::Layout;
use crate::clock::Moment;

/// About thirty years.
const LEASE_SECONDS: i64 = 1_000_000_000;

/// The marker as a new connection found it.
pub(super) struct EtcdMarker {
    pub lease: i64,
    /// Nothing has been forgotten since this.
    pub serving_since: Moment,
}

pub(super) fn name(layout: &Layout) -> Vec<u8> {
    layout.private("marker")
}

/// Reads the marker, and makes it first if it is missing.
pub(super) async fn load(client: &Client, layout: &Layout) -> Result<EtcdMarker, Error> {
    let (mut kv, mut leases) = (client.kv_client(), client.lease_client());
    loop {
        if let Some(stored) = kv.get(name(layout), None).await?.kvs().first() {
            let lease = leases.time_to_live(stored.lease(), None).await?;
            // etcd rounds what is left down to whole seconds.
            let run = u64::try_from(lease.granted_ttl() - lease.ttl() - 1).unwrap_or(0);
            let serving_since = Moment(
                Moment::now()
                    .0
                    .saturating_sub(run.saturating_mul(1_000_000_000)),
            );
            return Ok(EtcdMarker {
                lease: stored.lease(),
                serving_since,
            });
        }
        let lease = leases.grant(LEASE_SECONDS, None).await?.id();
        let put = TxnOp::put(name(layout), [], Some(PutOptions::new().with_lease(lease)));
        let is_missing = Compare::version(name(layout), CompareOp::Equal, 0);
        let made = kv.txn(Txn::new().when([is_missing]).and_then([put])).await;
        if !made.as_ref().is_ok_and(|made| made.succeeded()) {
            leases.revoke(lease).await?;
            made?;
        }
    }
}

/// Starts a new epoch, so that all holders check their entries.
pub(super) fn touch(layout: &Layout) -> TxnOp {
    let put = TxnOp::put(
        name(layout),
        [],
        Some(PutOptions::new().with_ignore_lease()),
    );
    let exists = Compare::version(name(layout), CompareOp::Greater, 0);
    TxnOp::txn(Txn::new().when([exists]).and_then([put]))
}
