//! Counters that the locks protect. They live in the runner, out of reach of the faults.
//!
//! An increment is a read and a later write. With a fence, a counter refuses a holder who has been
//! overtaken. With [`NO_FENCE`], only the lock protects it.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::history::{Clock, Key, Nanos};
use super::report::Violation;

pub const NO_FENCE: u64 = 0;

/// How a write travels, once it has been sent.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    /// It lands this much later, even if its sender has gone, as a `COMMIT` on the wire does.
    pub lag: Duration,
    /// If a slow machine holds it up until then, it is discarded, since no lock is promised to cover it.
    pub deadline: Nanos,
}

impl Delivery {
    pub const PROMPT: Self = Self {
        lag: Duration::ZERO,
        deadline: Nanos::MAX,
    };
}

#[derive(Debug, Default)]
pub struct Counters {
    pub accepted: u64,
    pub refused: u64,
    /// Writes that landed after their senders had gone.
    pub late: u64,
    /// The first write that overwrote another.
    pub lost_update: Option<Violation>,
    counters: HashMap<u16, Counter>,
}

#[derive(Debug, Default)]
struct Counter {
    value: u64,
    fence: u64,
}

impl Counters {
    fn read(&mut self, key: Key, fence: u64) -> Option<u64> {
        let counter = self.counters.entry(key.0).or_default();
        if fence < counter.fence {
            self.refused += 1;
            return None;
        }
        counter.fence = fence;
        Some(counter.value)
    }

    fn write(&mut self, key: Key, fence: u64, written: u64) {
        let Some(found) = self.read(key, fence) else {
            return;
        };
        let value = written;
        self.counters.insert(key.0, Counter { value, fence });
        self.accepted += 1;
        if written != found + 1 {
            self.lost_update.get_or_insert(Violation::LostUpdate {
                key,
                fence,
                found,
                written,
            });
        }
    }
}

/// Serves one increment on each connection.
pub async fn serve(listener: UnixListener, counters: Arc<Mutex<Counters>>, clock: Clock) {
    loop {
        let (mut stream, _) = listener.accept().await.expect("accept a worker");
        let counters = Arc::clone(&counters);
        tokio::spawn(async move {
            let (key, fence) = (Key(stream.read_u16().await?), stream.read_u64().await?);
            let Some(value) = counters.lock().unwrap().read(key, fence) else {
                return io::Result::Ok(());
            };
            stream.write_u64(value).await?;
            let written = stream.read_u64().await?;
            let (lag, deadline) = (stream.read_u64().await?, stream.read_u64().await?);
            if lag > 0 {
                tokio::time::sleep(Duration::from_micros(lag)).await;
            }
            let mut counters = counters.lock().unwrap();
            if clock.now() < deadline {
                counters.write(key, fence, written);
                counters.late += u64::from(matches!(stream.try_read(&mut [0]), Ok(0)));
            }
            Ok(())
        });
    }
}

/// Reads a counter, waits for `pause`, and writes it back one higher. It fails if the read is refused.
pub async fn increment(
    socket: &Path,
    key: Key,
    fence: u64,
    pause: impl Future<Output = Delivery>,
) -> io::Result<()> {
    let mut stream = UnixStream::connect(socket).await?;
    stream.write_u16(key.0).await?;
    stream.write_u64(fence).await?;
    let value = stream.read_u64().await?;
    let Delivery { lag, deadline } = pause.await;
    let write = [value + 1, lag.as_micros() as u64, deadline].map(u64::to_be_bytes);
    stream.write_all(write.as_flattened()).await?;
    // The connection closes once the write has been judged.
    stream.read(&mut [0]).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two holders read, and then both write.
    fn race(first: u64, second: u64) -> Counters {
        let mut counters = Counters::default();
        let values = [first, second].map(|fence| (fence, counters.read(Key(1), fence).unwrap()));
        for (fence, value) in values {
            counters.write(Key(1), fence, value + 1);
        }
        counters
    }

    #[test]
    fn an_overtaken_holder_is_refused() {
        let counters = race(1, 2);
        assert_eq!((counters.accepted, counters.refused), (1, 1));
        assert_eq!(counters.lost_update, None);
    }

    #[test]
    fn a_reused_fence_loses_an_update() {
        assert!(race(1, 1).lost_update.is_some());
    }
}
