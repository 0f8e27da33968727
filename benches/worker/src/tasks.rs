//! Runs a load's tasks against one contender.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use protocol::ledger::Ledger;
use protocol::{Body, Connect, Keys, Reply, Run, Schedule};
use redis::aio::MultiplexedConnection;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::body::Work;
use crate::contenders::{Claim, Contender, Key, redis_peers};

const RUNTIMES: u64 = 8;
const BURST_PERIOD: Duration = Duration::from_millis(20);
const FRESH_KEYS_PER_TASK: u64 = 100_000_000;

/// A connected contender, whose type only matters inside a run.
pub trait Session {
    fn run(&mut self, run: Run) -> Result<Reply>;
    /// The last run's waits, in microseconds.
    fn waits(&self) -> Box<dyn Iterator<Item = f32> + '_>;
}

pub struct Connected<C> {
    contender: Arc<C>,
    shop: Option<MultiplexedConnection>,
    tallies: Vec<Tally>,
    runtime: Runtime,
}

#[derive(Default)]
struct Tally {
    waits: Vec<f32>,
    in_time: u64,
}

/// What the tasks of one run share.
struct Race<C> {
    contender: Arc<C>,
    run: Run,
    work: Work,
    start: Instant,
}

impl<C: Contender> Connected<C> {
    pub fn open(connect: &Connect) -> Result<Box<dyn Session>> {
        let runtime = match connect.load.schedule {
            Schedule::CurrentThread => current_thread()?,
            _ => Runtime::new()?,
        };
        let shop = match connect.load.body {
            Body::Sale => Some(runtime.block_on(redis_peers::connection(&connect.endpoint))?),
            Body::Empty | Body::Pause => None,
        };
        Ok(Box::new(Self {
            contender: Arc::new(runtime.block_on(C::connect(connect))?),
            shop,
            tallies: Vec::new(),
            runtime,
        }))
    }
}

impl<C: Contender> Session for Connected<C> {
    fn run(&mut self, run: Run) -> Result<Reply> {
        let (load, timed) = (run.load, run.timed);
        let race = Arc::new(Race {
            contender: Arc::clone(&self.contender),
            work: Work {
                load,
                ledger: Ledger::open(&run.ledger)?,
                shop: self.shop.clone(),
            },
            run,
            start: Instant::now(),
        });
        self.tallies = match load.schedule {
            Schedule::MultiThread | Schedule::CurrentThread | Schedule::Bursts => {
                self.runtime.block_on(race.spawn(0..load.tasks))?
            }
            Schedule::ManyRuntimes => on_threads(RUNTIMES, |index| {
                let tasks = (index..load.tasks).step_by(RUNTIMES as usize);
                current_thread()?.block_on(race.spawn(tasks))
            })?,
            Schedule::Blocking => on_threads(load.tasks, |task| {
                Ok(vec![race.block(task, self.runtime.handle())?])
            })?,
        };
        if timed {
            self.runtime.block_on(self.contender.settle());
        }
        Ok(Reply {
            cycles: self
                .tallies
                .iter()
                .map(|tally| tally.waits.len() as u64)
                .sum(),
            cycles_in_time: match C::AWAITS_RELEASE {
                true => self.tallies.iter().map(|tally| tally.in_time).sum(),
                false => 0,
            },
            compiling_ms: 0,
        })
    }

    fn waits(&self) -> Box<dyn Iterator<Item = f32> + '_> {
        Box::new(self.tallies.iter().flat_map(|tally| &tally.waits).copied())
    }
}

impl<C: Contender> Race<C> {
    async fn spawn(self: &Arc<Self>, tasks: impl Iterator<Item = u64>) -> Result<Vec<Tally>> {
        let spawn = |task| {
            let handle = tokio::spawn(Arc::clone(self).repeat(task));
            async { handle.await? }
        };
        try_join_all(tasks.map(spawn)).await
    }

    async fn repeat(self: Arc<Self>, task: u64) -> Result<Tally> {
        let mut tally = Tally::default();
        let mut asked = Instant::now();
        while self.is_open(asked) {
            if self.run.load.schedule == Schedule::Bursts {
                let bursts = (asked - self.start).div_duration_f64(BURST_PERIOD) as u32 + 1;
                tokio::time::sleep_until((self.start + BURST_PERIOD * bursts).into()).await;
                asked = Instant::now();
            }
            let claim = self.claim(task, &tally);
            let waited = self.contender.cycle(claim, self.body(claim, asked)).await?;
            asked = self.record(&mut tally, waited);
        }
        Ok(tally)
    }

    fn block(&self, task: u64, runtime: &Handle) -> Result<Tally> {
        let mut tally = Tally::default();
        let mut asked = Instant::now();
        while self.is_open(asked) {
            let claim = self.claim(task, &tally);
            let body = self.body(claim, asked);
            let waited = self.contender.blocking_cycle(runtime, claim, body)?;
            asked = self.record(&mut tally, waited);
        }
        Ok(tally)
    }

    fn is_open(&self, now: Instant) -> bool {
        now < self.start + Duration::from_millis(self.run.millis)
    }

    fn claim(&self, task: u64, tally: &Tally) -> Claim<'_> {
        let load = &self.run.load;
        let count = load.key_count;
        let (first, second) = match load.keys {
            Keys::Fresh => {
                let own = (self.run.first_task + task) * FRESH_KEYS_PER_TASK;
                (own + tally.waits.len() as u64, None)
            }
            Keys::One => (0, None),
            Keys::Skewed => {
                let rank = ((count + 1) as f64).powf(fastrand::f64()) as u64;
                (rank.min(count) - 1, None)
            }
            Keys::Pair => {
                let from = fastrand::u64(..count);
                (from, Some((from + fastrand::u64(1..count)) % count))
            }
        };
        let prefix = &self.run.prefix;
        let key = |number| Key { prefix, number };
        Claim {
            task: task as usize,
            key: key(first),
            second_key: second.map(key),
            mode: load.mode,
        }
    }

    /// Yields how long the task waited to get here.
    async fn body(&self, claim: Claim<'_>, asked: Instant) -> Result<Duration> {
        let waited = asked.elapsed();
        let second = claim.second_key.map(|key| key.number);
        self.work
            .run([claim.key.number].into_iter().chain(second))
            .await?;
        Ok(waited)
    }

    /// Returns the time, which is when the next cycle starts.
    fn record(&self, tally: &mut Tally, waited: Duration) -> Instant {
        let now = Instant::now();
        tally.waits.push(waited.as_secs_f32() * 1e6);
        tally.in_time += u64::from(self.is_open(now));
        now
    }
}

fn current_thread() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

fn on_threads(count: u64, work: impl Fn(u64) -> Result<Vec<Tally>> + Sync) -> Result<Vec<Tally>> {
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count)
            .map(|index| scope.spawn(move || work(index)))
            .collect();
        let mut tallies = Vec::new();
        for thread in threads {
            tallies.extend(thread.join().map_err(|_| anyhow!("a thread panicked"))??);
        }
        Ok(tallies)
    })
}
