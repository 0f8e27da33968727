//! Runs a load's tasks against one contender.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use protocol::{Keys, Run, Schedule};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::mpsc;

use crate::body::Work;
use crate::contenders::{Claim, Contender, GaveUp, Key};
use crate::timer::Timer;

const RUNTIMES: u64 = 8;
const BURST_PERIOD: Duration = Duration::from_millis(20);
const FRESH_KEYS_PER_TASK: u64 = 100_000_000;
/// After the last arrival, so that the CPU time of releases in the background is counted.
const AFTERMATH: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Tally {
    /// In microseconds.
    pub waits: Vec<f32>,
    pub in_time: u64,
}

/// What the tasks of one run share.
pub struct Race<C> {
    contender: Arc<C>,
    run: Run,
    work: Work,
    start: Instant,
    end: Instant,
}

impl<C: Contender> Race<C> {
    pub fn run(runtime: &Runtime, contender: Arc<C>, run: Run, work: Work) -> Result<Vec<Tally>> {
        let (load, start) = (run.load, Instant::now());
        let race = Arc::new(Self {
            end: start + Duration::from_millis(run.millis),
            contender,
            run,
            work,
            start,
        });
        if !race.run.arrivals.is_empty() {
            // In a task, as a server's listener is, so that no call starts with a hop between threads.
            return Ok(vec![runtime.block_on(runtime.spawn(race.arrive()))??]);
        }
        let tallies = match load.schedule {
            Schedule::OneRuntime | Schedule::Bursts => {
                runtime.block_on(race.spawn(0..load.tasks))?
            }
            Schedule::ManyRuntimes => on_threads(RUNTIMES, |index| {
                let tasks = (index..load.tasks).step_by(RUNTIMES as usize);
                current_thread()?.block_on(race.spawn(tasks))
            })?,
            Schedule::Blocking => on_threads(load.tasks, |task| {
                Ok(vec![race.block(task, runtime.handle())?])
            })?,
        };
        if race.run.timed {
            runtime.block_on(race.contender.settle());
        }
        Ok(tallies)
    }

    /// Starts each call at its time, however many are still running.
    async fn arrive(self: Arc<Self>) -> Result<Tally> {
        let mut timer = Timer::new()?;
        // A `JoinHandle` would keep each task's memory until the end.
        let (report, mut reports) = mpsc::unbounded_channel();
        for (number, &micros) in (0..).zip(&self.run.arrivals) {
            let due = self.start + Duration::from_micros(micros.into());
            timer.sleep_until(due).await?;
            let (race, report) = (Arc::clone(&self), report.clone());
            tokio::spawn(async move {
                let claim = race.claim(number, 0);
                let done = race.contender.cycle(claim, race.body(claim, due)).await;
                let _ = report.send(done.map(|_| due.elapsed()));
            });
        }
        drop(report);
        let mut tally = Tally::default();
        while let Some(took) = reports.recv().await {
            tally.waits.push(took?.as_secs_f32() * 1e6);
        }
        tokio::time::sleep(AFTERMATH).await;
        Ok(tally)
    }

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
            let claim = self.claim(task, tally.waits.len());
            let waited = match self.contender.cycle(claim, self.body(claim, asked)).await {
                Err(error) if error.is::<GaveUp>() => break,
                waited => waited?,
            };
            asked = self.record(&mut tally, waited);
        }
        Ok(tally)
    }

    fn block(&self, task: u64, runtime: &Handle) -> Result<Tally> {
        let mut tally = Tally::default();
        let mut asked = Instant::now();
        while self.is_open(asked) {
            let claim = self.claim(task, tally.waits.len());
            let body = self.body(claim, asked);
            let waited = self.contender.blocking_cycle(runtime, claim, body)?;
            asked = self.record(&mut tally, waited);
        }
        Ok(tally)
    }

    fn is_open(&self, now: Instant) -> bool {
        now < self.end
    }

    fn claim(&self, task: u64, cycle: usize) -> Claim<'_> {
        let load = &self.run.load;
        let count = load.key_count;
        let (first, second) = match load.keys {
            Keys::Fresh => {
                let own = (self.run.first_task + task) * FRESH_KEYS_PER_TASK;
                (own + cycle as u64, None)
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
            end: self.end,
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

pub fn current_thread() -> Result<Runtime> {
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
