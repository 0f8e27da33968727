//! The faults that the suite puts between a client and its store.

use std::time::Duration;

/// The network between one client and the whole store, usually a TCP proxy for each server.
pub trait Link: Send + Sync + 'static {
    /// Starts a fault.
    fn inflict(&self, fault: Fault);

    /// Ends every delay, silence and refusal, and delivers what was held back on open connections.
    fn heal(&self);
}

/// What can go wrong with a [`Link`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Bytes take this long in each direction.
    Delay(Duration),
    /// Bytes and closes are held back in both directions.
    Silence,
    /// Requests arrive, and replies are held back.
    SilenceReplies,
    /// Open connections carry nothing ever again, with no reset. New ones work.
    Strand,
    /// Open connections close, and what was held back is discarded. New ones work.
    Cut,
    /// As [`Cut`](Self::Cut), and new connections fail too.
    Refuse,
}
