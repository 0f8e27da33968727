//! Takes the lock that the options describe.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use dlock::{Client, Error, Guard};

use crate::arguments::{Run, Wait};
use crate::output;

const NO_WAIT: Wait = Wait::AtMost(Duration::ZERO);

/// How often a run that would wait forever asks a store that has never answered it.
const FIRST_TRIES: u32 = 3;

/// Tries before it waits, to learn whom it waits for, and so that a wrong address is an error rather than
/// an endless wait. Only a `--wait` that was asked for rides out a whole outage at the start.
pub async fn acquire(client: &Client, options: &Run) -> Result<Guard, Error> {
    let start = Instant::now();
    let hasty = options.nonblock || options.min_hold.is_some_and(|it| !it.is_zero());
    let mut tries = 0;
    let refusal = loop {
        tries += 1;
        match lock(client, options, NO_WAIT).await {
            Err(busy @ Error::Busy { .. }) => break busy,
            Err(outage @ Error::Unavailable { .. }) if options.wait.is_some() => break outage,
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
    if io::stderr().is_terminal() {
        output::note(format_args!("waiting: {refusal}"));
    }
    lock(client, options, wait).await
}

async fn lock(client: &Client, options: &Run, wait: Wait) -> Result<Guard, Error> {
    // The lock types have the same builder methods, but share no trait.
    macro_rules! configured {
        ($lock:expr) => {{
            let mut lock = $lock.lease(options.lease);
            if let Some(minimum) = options.min_hold {
                lock = lock.min_hold(minimum);
            }
            if let Some(limit) = options.max_hold {
                lock = lock.max_hold(limit);
            }
            match wait {
                Wait::AtMost(limit) => lock.wait(limit),
                Wait::Forever => lock.wait_forever(),
            }
        }};
    }
    let key = &options.key;
    match options.permits {
        Some(permits) => configured!(client.semaphore(key, permits)).acquire().await,
        None if options.shared => configured!(client.rwlock(key)).read().await,
        None => configured!(client.mutex(key)).lock().await,
    }
}
