//! Connecting through a driver that does not say how far it has come.
//!
//! A login takes many round trips, so a slow attempt may be to a far server or to a silent one. It is
//! therefore left running while the next starts, and the first to succeed wins.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use super::{CONNECT_TIMEOUT, REQUEST_TIMEOUT};

/// Tries the servers `0..count` in turn, from `first`. Each has `head_start` to itself, unless it fails
/// sooner. Once all have been tried, another is tried again after each [`REQUEST_TIMEOUT`].
///
/// It fails when every server has, or at [`CONNECT_TIMEOUT`], with the errors that it has seen.
pub(crate) async fn first_to_connect<T, E, F: Future<Output = Result<T, E>>>(
    count: usize,
    first: usize,
    head_start: Duration,
    connect: impl Fn(usize) -> F,
) -> Result<T, Vec<E>> {
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    let mut failures: Vec<Option<E>> = (0..count).map(|_| None).collect();
    let mut attempts = FuturesUnordered::new();
    let (mut started, mut next_start) = (0, Instant::now());
    while failures.iter().any(Option::is_none) && Instant::now() < deadline {
        if Instant::now() >= next_start {
            let server = (first + started) % count;
            let attempt = connect(server);
            attempts.push(async move { (server, attempt.await) });
            started += 1;
            next_start = Instant::now()
                + if started < count {
                    head_start
                } else {
                    REQUEST_TIMEOUT
                };
        }
        tokio::select! {
            biased;
            Some((server, outcome)) = attempts.next() => match outcome {
                Ok(connection) => return Ok(connection),
                Err(error) => {
                    failures[server] = Some(error);
                    if started < count {
                        next_start = Instant::now();
                    }
                }
            },
            () = sleep_until(next_start.min(deadline)) => {}
        }
    }
    Err(failures.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::sleep;

    use super::*;

    /// Each attempt, in the order of their starts, ends after its seconds. Returns the outcome and its second.
    async fn race(count: usize, attempts: &[(u64, bool)]) -> (Result<usize, Vec<usize>>, u64) {
        let (start, turn) = (Instant::now(), Cell::new(0));
        let connect = |server| {
            let (seconds, succeeds) = attempts[turn.replace(turn.get() + 1)];
            async move {
                sleep(Duration::from_secs(seconds)).await;
                if succeeds { Ok(server) } else { Err(server) }
            }
        };
        let outcome = first_to_connect(count, 0, REQUEST_TIMEOUT, connect).await;
        (outcome, start.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_far_server_is_waited_for_and_a_silent_one_is_not() {
        const SILENT: (u64, bool) = (999, true);
        assert_eq!(race(1, &[(5, true); 3]).await, (Ok(0), 5));
        assert_eq!(race(1, &[SILENT, (0, true)]).await, (Ok(0), 2));
        assert_eq!(race(1, &[SILENT; 3]).await, (Err(vec![]), 6));
        assert_eq!(race(1, &[(0, false)]).await, (Err(vec![0]), 0));
        assert_eq!(race(3, &[(0, false), SILENT, (1, true)]).await, (Ok(2), 3));
        assert_eq!(race(2, &[(0, false); 2]).await, (Err(vec![0, 1]), 0));
    }
}
