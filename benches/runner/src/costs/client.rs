//! A process with a dlock client, to put in a state and measure.

use std::time::{Duration, Instant};

use anyhow::Result;
use protocol::{Probe, Request};

use crate::figures::quantile;
use crate::usage;
use crate::workers::{Language, Worker};

/// The longest step takes a million locks.
const LONGEST_STEP: Duration = Duration::from_secs(40);

pub struct Client {
    worker: Worker,
    bytes_at_first: u64,
}

impl Client {
    /// The client has been used once.
    pub fn open(url: String) -> Result<Self> {
        let mut worker = Worker::start(Language::Rust)?;
        worker.ask(&Request::Probe(Probe::Open { url }))?;
        Ok(Self {
            bytes_at_first: usage::resident_bytes(worker.pid()?)?,
            worker,
        })
    }

    pub fn step(&mut self, probe: Probe) -> Result<u64> {
        self.worker.send(&Request::Probe(probe))?;
        Ok(self.worker.receive(LONGEST_STEP)?.cycles)
    }

    /// In seconds.
    pub fn time(&mut self, probe: Probe) -> Result<f64> {
        let start = Instant::now();
        self.step(probe)?;
        Ok(start.elapsed().as_secs_f64())
    }

    /// In seconds.
    pub fn cpu(&self) -> Result<f64> {
        Ok(usage::cpu(&[self.worker.pid()?]).as_secs_f64())
    }

    /// In resident bytes, since it was opened.
    pub fn grown(&self) -> Result<f64> {
        let bytes = usage::resident_bytes(self.worker.pid()?)?;
        Ok(bytes.saturating_sub(self.bytes_at_first) as f64)
    }
}

pub fn median_of(times: usize, mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut values = (0..times).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    Ok(quantile(&mut values, 0.5))
}
