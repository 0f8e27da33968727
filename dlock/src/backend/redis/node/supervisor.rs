//! What a node needs from whoever may replace its server with a replica.

use super::{Acks, Session};
use crate::backend::redis::config::Address;
use crate::backend::{StoreError, async_trait};

/// Knows which server is the primary.
#[async_trait]
pub(in crate::backend::redis) trait Supervisor: Send + Sync {
    /// Where to connect.
    async fn find_primary(&self) -> Result<Address, StoreError>;

    /// Decides whether a write with these acknowledgements counts. It may retire the session.
    async fn vouch_for(&self, session: &Session, acks: Acks) -> Result<(), StoreError>;
}
