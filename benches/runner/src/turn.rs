//! One contender's turn at one load.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use protocol::ledger::Ledger;
use protocol::{Body, Connect, Keys, Library, Load, Reply, Request, Run, STOCK_KEY, Tuning};

use crate::rows::Comparison;
use crate::stores::Deployment;
use crate::usage;
use crate::workers::{Language, Worker};

/// Opens lazy connections, starts threads and loads scripts before the clock starts.
const LEAD_IN: Duration = Duration::from_millis(50);
/// A JVM also has to fill the pools and caches of its new threads.
const JVM_LEAD_IN: Duration = Duration::from_millis(150);
const STOCK: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub comparison: &'a Comparison,
    pub deployment: &'a Deployment,
    pub library: Library,
    pub tuning: Tuning,
    pub length: Duration,
}

pub struct Sample {
    pub cycles: u64,
    /// Cycles a second.
    pub rate: f64,
    /// The least that a process got, as a part of an equal share.
    pub least_share: f64,
    /// In microseconds.
    pub waits: Vec<f32>,
    pub server_cpu: Duration,
    pub client_cpu: Duration,
    /// The part of the time for which the busiest JIT compiler worked.
    pub compiling: f64,
}

impl Turn<'_> {
    pub fn is_by_peer(&self) -> bool {
        self.comparison.peers.contains(&self.library)
    }

    pub fn take(self, team: &mut [Worker], scratch: &Path) -> Result<Sample> {
        let load = self.comparison.load;
        let ledger_path = scratch.join("ledger");
        let ledger = Ledger::create(&ledger_path, load.key_count)?;
        let shop = self.deployment.redis().filter(|_| load.body == Body::Sale);
        if let Some(shop) = shop {
            shop.try_call::<()>(&["SET", STOCK_KEY, &STOCK.to_string()])?;
        }
        let run = |load: Load, length: Duration, timed| {
            let name = format!("{:08x}:", fastrand::u32(..));
            let prefix = format!("{name:k>0$}", self.comparison.key_bytes);
            let ledger = &ledger_path;
            move |process| {
                Request::Run(Run {
                    load,
                    prefix: prefix.clone(),
                    first_task: process as u64 * load.tasks,
                    millis: length.as_millis() as u64,
                    ledger: ledger.clone(),
                    timed,
                })
            }
        };

        ask_all(team, |_| {
            Request::Connect(Connect {
                library: self.library,
                endpoint: self.deployment.endpoint.clone(),
                tuning: self.tuning,
                load,
            })
        })?;
        let lead_in = Load {
            schedule: load.schedule,
            ..Load::fresh(load.tasks)
        };
        let lead_in_length = match Language::of(self.library) {
            Language::Java => JVM_LEAD_IN,
            Language::Rust | Language::Go => LEAD_IN,
        };
        ask_all(team, run(lead_in, lead_in_length, false))?;

        let clients = team.iter().map(Worker::pid).collect::<Result<Vec<_>>>()?;
        let cpu = || anyhow::Ok((usage::cpu(&self.deployment.pids)?, usage::cpu(&clients)?));
        let (server_before, client_before) = cpu()?;
        let start = Instant::now();
        let replies = ask_all(team, run(load, self.length, true))?;
        let seconds = start.elapsed().as_secs_f64();
        let (server_after, client_after) = cpu()?;

        let each = |field: fn(&Reply) -> u64| replies.iter().map(field);
        let cycles: u64 = each(|reply| reply.cycles).sum();
        ensure!(cycles > 0, "no cycle ended");
        if load.counts_updates() {
            let made = cycles * if load.keys == Keys::Pair { 2 } else { 1 };
            let kept: u64 = ledger
                .counters()
                .iter()
                .map(|counter| counter.load(Relaxed))
                .sum();
            ensure!(kept == made, "updates were lost: {kept} of {made} remain");
        }
        if let Some(shop) = shop {
            let sold = STOCK - shop.try_call::<u64>(&["GET", STOCK_KEY])?;
            ensure!(
                sold == cycles,
                "{cycles} were sold, but the stock fell by {sold}"
            );
        }

        // A polling peer is not charged for the sleeps of its last waiters.
        let rate_in_time =
            each(|reply| reply.cycles_in_time).sum::<u64>() as f64 / self.length.as_secs_f64();
        let least = each(|reply| reply.cycles).min().context("no worker")?;
        Ok(Sample {
            cycles,
            rate: rate_in_time.max(cycles as f64 / seconds),
            least_share: (least * team.len() as u64) as f64 / cycles as f64,
            waits: finish(team, scratch)?,
            server_cpu: server_after.saturating_sub(server_before),
            client_cpu: client_after.saturating_sub(client_before),
            compiling: each(|reply| reply.compiling_ms).max().unwrap_or(0) as f64 / 1e3 / seconds,
        })
    }
}

/// Disconnects, and gathers the waits.
fn finish(team: &mut [Worker], scratch: &Path) -> Result<Vec<f32>> {
    let path = |process| scratch.join(format!("waits-{process}"));
    ask_all(team, |process| Request::Finish {
        waits: path(process),
    })?;
    let mut waits = Vec::new();
    for process in 0..team.len() {
        let bytes = fs::read(path(process))?;
        // Removed before it is flushed, it never competes with a database for the disk.
        fs::remove_file(path(process))?;
        waits.extend(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes));
    }
    Ok(waits)
}

fn ask_all(team: &mut [Worker], request: impl Fn(usize) -> Request) -> Result<Vec<Reply>> {
    for (process, worker) in team.iter_mut().enumerate() {
        worker.send(&request(process))?;
    }
    team.iter_mut().map(Worker::receive).collect()
}
