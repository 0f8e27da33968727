//! One entrant's turn at one load.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use protocol::Store::{Etcd, Kubernetes, Minio, Mongodb, Sqlite, Zookeeper};
use protocol::ledger::Ledger;
use protocol::{Body, Connect, Keys, Library, Load, Reply, Request, Run, STOCK_KEY};

use crate::comparison::{Comparison, Demand};
use crate::entrant::Entrant;
use crate::figures::{Sample, quantile};
use crate::stores::Deployment;
use crate::usage;
use crate::workers::{Language, Worker, Workers};

/// Opens lazy connections, starts threads and loads scripts before the clock starts.
const LEAD_IN: Duration = Duration::from_millis(30);
/// A JVM also has to fill the pools and caches of its new threads.
const JVM_LEAD_IN: Duration = Duration::from_millis(100);
/// On Redis, PostgreSQL and MySQL, dlock moves its work to the caller's runtime once that has been its
/// only caller for 100 ms.
const DLOCK_LEAD_IN: Duration = Duration::from_millis(150);
const STOCK: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub comparison: &'a Comparison,
    pub deployment: &'a Deployment,
    pub entrant: Entrant,
    pub length: Duration,
    /// Of the final, or 0 before it. Calls arrive at the same times in all turns of a round.
    pub round: u32,
}

impl Turn<'_> {
    pub fn take(self, workers: &mut Workers) -> Result<Sample> {
        let processes = match self.entrant.library {
            Library::Local => 1,
            _ => self.comparison.processes,
        };
        workers.employ(self.entrant.language, 0..processes, |team| {
            self.take_with(team)
        })
    }

    pub fn take_with(self, team: &mut [Worker]) -> Result<Sample> {
        ask_all(team, self.length, |_| Request::Connect(self.connect()))?;
        self.lead_in(team)?;
        let clients = team.iter().map(Worker::pid).collect::<Result<Vec<_>>>()?;
        let sample = self.measure(team, &clients, self.steady_rate())?;
        ask_all(team, self.length, |_| Request::Finish)?;
        Ok(sample)
    }

    pub fn connect(self) -> Connect {
        Connect {
            library: self.entrant.library,
            endpoint: self.deployment.endpoint.clone(),
            tuning: self.entrant.tuning,
            load: self.load(),
        }
    }

    pub fn lead_in(self, team: &mut [Worker]) -> Result<()> {
        let (mut load, is_java) = (self.load(), self.entrant.language == Language::Java);
        let store = self.comparison.store;
        let lends = !matches!(
            store,
            Sqlite | Etcd | Zookeeper | Kubernetes | Minio | Mongodb
        );
        let length = match self.entrant.library {
            Library::Macro | Library::Guard if lends => DLOCK_LEAD_IN,
            _ if is_java => JVM_LEAD_IN,
            _ => LEAD_IN,
        };
        if load.keys != Keys::Fresh {
            // On the slowest stores, a fresh key for every task would take longer than the turn.
            let is_slow = matches!(store, Kubernetes | Minio);
            load = Load::fresh(if is_slow { 8 } else { load.tasks });
        }
        let path = team[0].file("ledger");
        Ledger::create(&path, 0)?;
        let mut run =
            |length, rate| ask_all(team, length, self.run(load, length, rate, &path, false));
        match self.steady_rate() {
            None => run(length, None)?,
            // The first opens every connection, and the second lets a client adapt to the real load.
            rate => run(LEAD_IN, None).and_then(|_| run(length, rate))?,
        };
        Ok(())
    }

    /// Times one run, with calls that arrive at `rate` or else follow each other. `clients` hold the locks.
    pub fn measure(
        self,
        team: &mut [Worker],
        clients: &[u32],
        rate: Option<f64>,
    ) -> Result<Sample> {
        let (load, path) = (self.load(), team[0].file("ledger"));
        let ledger = Ledger::create(&path, load.key_count)?;
        let shop = self.deployment.redis().filter(|_| load.body == Body::Sale);
        if let Some(shop) = shop {
            shop.try_call::<()>(&["SET", STOCK_KEY, &STOCK.to_string()])?;
        }
        let run = self.run(load, self.length, rate, &path, true);
        let cpu = || (usage::cpu(&self.deployment.pids), usage::cpu(clients));
        let (server_before, client_before) = cpu();
        let start = Instant::now();
        let replies = ask_all(team, self.length, run)?;
        let seconds = start.elapsed().as_secs_f64();
        let (server_after, client_after) = cpu();

        let each = |field: fn(&Reply) -> u64| replies.iter().map(field);
        let cycles: u64 = each(|reply| reply.cycles).sum();
        // Waiters that swamp a slow store lose a heat, and may do better with other settings.
        if cycles == 0 && self.round == 0 {
            return Ok(Sample::default());
        }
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

        let mut waits = Vec::new();
        for worker in &mut *team {
            waits.extend(worker.waits()?);
        }
        // A polling peer is not charged for the sleeps of its last waiters. But tasks that pile up behind a
        // popular key have run faster than that key can sustain, so there the whole time counts.
        let in_time = match load.keys == Keys::Skewed || self.entrant.library == Library::Local {
            true => 0.0,
            false => each(|reply| reply.cycles_in_time).sum::<u64>() as f64,
        };
        let least = each(|reply| reply.cycles).min().context("no worker")?;
        let per_cycle = |cpu: Duration| cpu.as_secs_f64() * 1e6 / cycles as f64;
        Ok(Sample {
            rate: (in_time / self.length.as_secs_f64()).max(cycles as f64 / seconds),
            least_share: (least * team.len() as u64) as f64 / cycles as f64,
            p50: quantile(&mut waits, 0.5),
            p99: quantile(&mut waits, 0.99),
            longest: quantile(&mut waits, 1.0),
            server_cpu: per_cycle(server_after.saturating_sub(server_before)),
            client_cpu: per_cycle(client_after.saturating_sub(client_before)),
            compiling: each(|reply| reply.compiling_ms).max().unwrap_or(0) as f64 / 1e3 / seconds,
        })
    }

    /// Local locks need all tasks in one process.
    fn load(self) -> Load {
        let mut load = self.comparison.load;
        if self.entrant.library == Library::Local {
            load.tasks *= self.comparison.processes as u64;
        }
        load
    }

    fn steady_rate(self) -> Option<f64> {
        match self.comparison.demand {
            Demand::Steady(rate) => Some(rate.into()),
            Demand::BackToBack | Demand::Http => None,
        }
    }

    /// The request for each process, on keys that no earlier run has used.
    fn run(
        self,
        load: Load,
        length: Duration,
        rate: Option<f64>,
        ledger: &Path,
        timed: bool,
    ) -> impl Fn(usize) -> Request {
        let name = format!("{:08x}:", fastrand::u32(..));
        let run = Run {
            load,
            prefix: format!("{name:k>0$}", self.comparison.key_bytes),
            first_task: 0,
            millis: length.as_millis() as u64,
            arrivals: rate.map_or(Vec::new(), |rate| arrivals(rate, length, self.round)),
            ledger: ledger.into(),
            timed,
        };
        move |process| {
            Request::Run(Run {
                first_task: process as u64 * load.tasks,
                ..run.clone()
            })
        }
    }
}

/// Independent and even over the time, as in a Poisson process with just the expected count.
fn arrivals(rate: f64, length: Duration, seed: u32) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let count = (rate * length.as_secs_f64()).ceil() as usize;
    let mut micros: Vec<_> = (0..count)
        .map(|_| random.u32(..length.as_micros() as u32))
        .collect();
    micros.sort_unstable();
    micros
}

fn ask_all(
    team: &mut [Worker],
    takes: Duration,
    request: impl Fn(usize) -> Request,
) -> Result<Vec<Reply>> {
    for (process, worker) in team.iter_mut().enumerate() {
        worker.send(&request(process))?;
    }
    team.iter_mut()
        .map(|worker| worker.receive(takes))
        .collect()
}
