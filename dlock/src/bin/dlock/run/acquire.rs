//! Waits for the lock, and says for whom.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use dlock::backend::REQUEST_TIMEOUT;
use dlock::{Client, Error, Holder};

use super::hold::Hold;
use crate::arguments::{Run, Wait};
use crate::output;

const NO_WAIT: Wait = Wait::AtMost(Duration::ZERO);

/// How often a run that would wait forever asks a store that has never answered it.
const FIRST_TRIES: u32 = 3;

/// After how long a wait is reported where there is no terminal.
const LONG_WAIT: Duration = Duration::from_secs(10);

/// Tries before it waits, to learn whom it waits for, and so that a wrong address is an error rather than
/// an endless wait. Only a `--wait` that was asked for rides out a whole outage at the start.
pub async fn acquire(client: &Client, options: &Run) -> Result<Option<Hold>, Error> {
    let start = Instant::now();
    let hasty = options.nonblock || options.min_hold.is_some_and(|it| !it.is_zero());
    let mut tries = 0;
    let refusal = loop {
        tries += 1;
        match Hold::take(client, options, NO_WAIT).await {
            Err(busy @ Error::Busy { .. }) => break busy,
            Err(outage @ Error::Unavailable { .. }) if options.wait.is_some() => break outage,
            Err(Error::Unavailable { key, source }) if source.is_overload() => {
                break Error::Unavailable { key, source };
            }
            // A crowd that starts at once can make the store slow to answer one of them.
            Err(Error::Unavailable { .. }) if !hasty && tries < FIRST_TRIES => {}
            settled => return settled,
        }
    };
    let wait = match options.wait {
        Some(Wait::AtMost(limit)) => Wait::AtMost(limit.saturating_sub(start.elapsed())),
        None if hasty => NO_WAIT,
        Some(Wait::Forever) | None => Wait::Forever,
    };
    if wait == NO_WAIT {
        return Err(refusal);
    }
    let is_terminal = io::stderr().is_terminal();
    if is_terminal {
        output::note(format_args!("waiting: {refusal}"));
    }
    let reports = !is_terminal && !options.is_quiet_when_busy();
    let taken = tokio::select! {
        taken = Hold::take(client, options, wait) => taken,
        never = report_long_wait(client, &options.key, &refusal), if reports => match never {},
    };
    match (taken, wait) {
        // A slow store may not answer again within a short wait, but it has just answered the try.
        (Err(Error::Unavailable { .. }), Wait::AtMost(limit))
            if limit < REQUEST_TIMEOUT && refusal.is_busy() =>
        {
            Err(refusal)
        }
        (taken, _) => taken,
    }
}

/// Says once, in a log or in cron's mail, why nothing is happening.
async fn report_long_wait(client: &Client, key: &str, refusal: &Error) -> Infallible {
    tokio::time::sleep(LONG_WAIT).await;
    let reason = match client.holders(key).await.as_deref() {
        Ok([holder, ..]) => format!("lock {key:?} is held by {}", describe(holder)),
        Ok([]) => refusal.to_string(),
        Err(outage) => outage.to_string(),
    };
    output::note(format_args!("still waiting after {LONG_WAIT:?}: {reason}"));
    std::future::pending().await
}

fn describe(holder: &Holder) -> String {
    let process = holder.process.as_ref();
    let process = process.map_or("someone else".into(), ToString::to_string);
    match &holder.note {
        Some(note) => format!("{process}, with the note {note:?}"),
        None => process,
    }
}
