//! What a node needs from whoever may replace its server with a replica.

use std::time::Instant;

use super::{Acks, Session};
use crate::backend::redis::config::Address;
use crate::backend::{StoreError, async_trait};

/// Knows which server is the primary.
#[async_trait]
pub(in crate::backend::redis) trait Supervisor: Send + Sync {
    /// Where to connect.
    async fn find_primary(&self) -> Result<Address, StoreError>;

    /// Whether it could tell that the primary has been replaced, without the help of its replicas.
    fn can_vouch(&self) -> bool;

    /// Decides whether a write with these acknowledgements counts. It may retire the session.
    ///
    /// If they are not proof enough, it says when the primary was last known not to have been replaced.
    async fn vouch_for(&self, session: &Session, acks: Acks)
    -> Result<Option<Instant>, StoreError>;
}
