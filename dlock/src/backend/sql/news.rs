//! Tells clients that their turn has come or their hold is gone. Only PostgreSQL can reach others.

use std::collections::BTreeSet;

use super::dialect::{Dialect, to_hex};
use crate::backend::Context;
use crate::backend::rules::{KeyState, Outcome};

/// The first letter of a notification. The key follows in hex.
pub const WAKE: char = 'w';
pub const DOUBT: char = 'd';

/// The channel on which one client listens.
pub fn channel(client: u64) -> String {
    format!("dlock_{client:016x}")
}

/// Passes on what a release or a forced unlock has changed. This client hears it at once, and the
/// others through the returned statements.
pub fn announce(
    context: &Context,
    dialect: Dialect,
    key: &str,
    state: &KeyState,
    outcomes: &[Outcome],
) -> String {
    let ready = state.to_wake().iter();
    let mut news: BTreeSet<_> = ready.map(|place| (place.owner.client(), WAKE)).collect();
    for outcome in outcomes {
        if let Outcome::Evicted(owners) = outcome {
            news.extend(owners.iter().map(|owner| (owner.client(), DOUBT)));
        }
    }
    let mut script = String::new();
    for (client, kind) in news {
        if client == context.client() {
            deliver(context, kind, key);
        } else if dialect == Dialect::Postgres {
            let (channel, key) = (channel(client), to_hex(key.as_bytes()));
            script += &format!("NOTIFY {channel}, '{kind}{key}';");
        }
    }
    script
}

pub fn deliver(context: &Context, kind: char, key: &str) {
    match kind {
        WAKE => context.wake(key),
        DOUBT => context.doubt(key),
        _ => {}
    }
}
