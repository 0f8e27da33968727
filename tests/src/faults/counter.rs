//! Counters that the locks protect, and that refuse a holder who has been overtaken.
//!
//! They live in the runner, out of reach of the faults. An increment is a read and a later write.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::history::Key;
use super::report::Violation;

#[derive(Debug, Default)]
pub struct Counters {
    pub accepted: u64,
    pub refused: u64,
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
pub async fn serve(listener: UnixListener, counters: Arc<Mutex<Counters>>) {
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
            counters.lock().unwrap().write(key, fence, written);
            Ok(())
        });
    }
}

/// Reads a counter, waits for `pause`, and writes it back one higher. It fails if the read is refused.
pub async fn increment(
    socket: &Path,
    key: Key,
    fence: u64,
    pause: impl Future<Output = ()>,
) -> io::Result<()> {
    let mut stream = UnixStream::connect(socket).await?;
    stream.write_u16(key.0).await?;
    stream.write_u64(fence).await?;
    let value = stream.read_u64().await?;
    pause.await;
    stream.write_u64(value + 1).await?;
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
