//! What runs under the lock. It is the same for every contender.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use protocol::ledger::{INSIDE, Ledger};
use protocol::{Body, Load, Mode, STOCK_KEY};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;

use crate::timer::Pauses;

pub struct Work {
    pub load: Load,
    pub ledger: Ledger,
    pub pauses: Pauses,
    pub shop: Option<MultiplexedConnection>,
}

impl Work {
    /// `keys` are the numbers of the one or two keys that are held.
    pub async fn run(&self, keys: impl Iterator<Item = u64> + Clone) -> Result<()> {
        let counters = self.ledger.counters();
        if self.load.mode == Mode::Semaphore {
            let others = counters[INSIDE].fetch_add(1, Relaxed);
            ensure!(others < self.load.permits.into(), "too many holders");
            self.act().await?;
            counters[INSIDE].fetch_sub(1, Relaxed);
        } else if self.load.counts_updates() {
            let mut seen = [0; 2];
            for (key, seen) in keys.clone().zip(&mut seen) {
                *seen = counters[key as usize].load(Relaxed);
            }
            self.act().await?;
            for (key, seen) in keys.zip(seen) {
                counters[key as usize].store(seen + 1, Relaxed);
            }
        } else {
            self.act().await?;
        }
        Ok(())
    }

    async fn act(&self) -> Result<()> {
        match self.load.body {
            Body::Empty => Ok(()),
            Body::Brief | Body::Pause => self.pauses.pause().await,
            // Boxed, or every load's futures would be as large as this one.
            Body::Sale => Box::pin(self.sell()).await,
        }
    }

    async fn sell(&self) -> Result<()> {
        let mut shop = self.shop.clone().context("no connection for the stock")?;
        let stock: i64 = shop.get(STOCK_KEY).await?;
        Ok(shop.set(STOCK_KEY, stock - 1).await?)
    }
}
