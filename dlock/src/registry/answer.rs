//! How the registry answers a caller.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::Error;

/// Someone who waits for a grant, or for a renewal or a release to reach the store.
pub(super) type Caller = oneshot::Sender<Answer>;

pub(super) enum Answer {
    Yes,
    /// The key has this kept value, so there is nothing to hold.
    Done(Arc<str>),
    /// Boxed, so that the usual answer stays small.
    Failed(Box<Error>),
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}
