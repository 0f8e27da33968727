//! What `Once` costs on Redis.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use harness::servers::redis::RedisServer;
use protocol::Probe;

use super::client::{Client, median_of};
use super::redis::count_requests;
use crate::outcome::Check;

const TASKS: u64 = 256;
const LONG_KEEP_MILLIS: u64 = 600_000;

pub fn shared(_quick: bool) -> Result<Vec<Check>> {
    let server = RedisServer::start();
    let clients = [(); 3].map(|()| Client::open(server.url()));
    let clients = clients.into_iter().collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    let share = |mut client: Client| {
        thread::spawn(move || {
            let (callers, work_millis) = (300, 500);
            let runs = client.step(Probe::Share {
                callers,
                work_millis,
            })?;
            anyhow::Ok((runs, start.elapsed()))
        })
    };
    let (mut runs, mut slowest) = (0, Duration::ZERO);
    for process in clients.into_iter().map(share).collect::<Vec<_>>() {
        let (own_runs, took) = process.join().map_err(|_| anyhow!("a caller panicked"))??;
        (runs, slowest) = (runs + own_runs, slowest.max(took));
    }
    Ok(vec![
        Check::at_most(slowest.as_secs_f64(), 0.55, "s until all have it"),
        Check::at_most(runs as f64, 1.0, "runs of the body"),
    ])
}

pub fn read(quick: bool) -> Result<Vec<Check>> {
    const ONE_BY_ONE: u64 = 1000;
    let keys = if quick { 10_000 } else { 100_000 };
    let server = RedisServer::start();
    let mut client = Client::open(server.url())?;
    let run = |keys, tasks| Probe::RunEach {
        keys,
        tasks,
        keep_millis: LONG_KEEP_MILLIS,
    };
    client.step(run(keys, TASKS))?;
    let ratio = median_of(5, || {
        let (url, tasks) = (server.url(), TASKS);
        Ok(client.time(Probe::GetEach { url, keys, tasks })? / client.time(run(keys, TASKS))?)
    })?;
    let (requests, _) = count_requests(&server, || {
        ensure!(client.step(run(ONE_BY_ONE, 1))? == 0, "a body ran again");
        Ok(())
    })?;
    Ok(vec![
        Check::at_least(ratio, 1.0, "times the rate of plain `GET`s"),
        Check::under(
            requests as f64 / ONE_BY_ONE as f64,
            1.01,
            "requests for each",
        ),
    ])
}

pub fn expiry(quick: bool) -> Result<Vec<Check>> {
    let keys = if quick { 10_000 } else { 100_000 };
    let server = RedisServer::start();
    let mut client = Client::open(server.url())?;
    let stored = || redis::cmd("DBSIZE").query::<u64>(&mut server.connection());
    let at_first = stored()?;
    let (tasks, keep_millis) = (TASKS, 3000);
    let runs = client.step(Probe::RunEach {
        keys,
        tasks,
        keep_millis,
    })?;
    ensure!(
        runs == keys && stored()? > at_first,
        "the results were not kept"
    );
    sleep(Duration::from_millis(keep_millis + 5000));
    let left = stored()?.saturating_sub(at_first);
    Ok(vec![Check::at_most(left as f64, 0.0, "keys left")])
}
