//! The costs that differ from store to store. They run on the servers of the store's other rows.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use protocol::{Mode, Probe, Request, Store};

use super::client::Client;
use crate::figures::quantile;
use crate::outcome::Check;
use crate::stores::Deployment;
use crate::text::number;
use crate::workers::{Language, Worker};

const CROWD_LIMIT: Duration = Duration::from_secs(4);

pub fn memory(deployment: &Deployment) -> Result<Vec<Check>> {
    const KEYS: u64 = 10_000;
    let mut client = Client::open(deployment.endpoint.url.clone())?;
    client.step(Probe::Hold { keys: KEYS })?;
    // What watches over a hold may start after its grant.
    std::thread::sleep(Duration::from_millis(1500));
    let bytes = client.grown()? / KEYS as f64;
    ensure!(client.step(Probe::CountHeld)? == KEYS, "locks were lost");
    client.step(Probe::Close)?;
    Ok(vec![Check::under(bytes, 3000.0, "bytes each")])
}

pub fn crowd(deployment: &Deployment) -> Result<Vec<Check>> {
    // A suspended worker of an earlier row can have the file locked.
    let is_file = deployment.endpoint.store == Store::Sqlite;
    let own = is_file.then(|| Deployment::start(Store::Sqlite));
    let deployment = own.as_ref().unwrap_or(deployment);
    let check = |(mode, name)| {
        let mut client = Client::open(deployment.endpoint.url.clone())?;
        let limit = CROWD_LIMIT.as_secs();
        let Some(few) = micros_for_each(&mut client, mode, 500)? else {
            return Ok(Check::missed(format!("500 {name} take over {limit} s")));
        };
        let Some(many) = micros_for_each(&mut client, mode, 5000)? else {
            let few = number(few * 500.0 / 1e6);
            return Ok(Check::missed(format!(
                "5,000 {name} take over {limit} s, and 500 take {few} s"
            )));
        };
        let unit = format!(
            "times as long for each of 5,000 {name}, at {} µs",
            number(many)
        );
        Ok(Check::at_most(many / few, 2.0, &unit))
    };
    [(Mode::Read, "readers"), (Mode::Semaphore, "permits")]
        .into_iter()
        .map(check)
        .collect()
}

/// To take and release a hold, unless the time runs out. It is the median of as many tries as are quick.
fn micros_for_each(client: &mut Client, mode: Mode, holders: u32) -> Result<Option<f64>> {
    let (first, mut tries) = (Instant::now(), Vec::new());
    while tries.len() < 5 && first.elapsed() < Duration::from_millis(300) {
        let (start, limit_millis) = (Instant::now(), CROWD_LIMIT.as_millis() as u64);
        if client.step(Probe::Crowd {
            mode,
            holders,
            limit_millis,
        })? < holders.into()
        {
            return Ok(None);
        }
        tries.push(start.elapsed().as_secs_f64() * 1e6 / f64::from(holders));
    }
    Ok(Some(quantile(&mut tries, 0.5)))
}

pub fn resign(deployment: &Deployment) -> Result<Vec<Check>> {
    let millis = |language| {
        let probe = Probe::Resign {
            endpoint: deployment.endpoint.clone(),
            prefix: format!("election-{:x}-", fastrand::u32(..)),
            // Spread over the 2 s in which client-go tries once.
            after_millis: (1..=9).map(|step| 100 + step * 220).collect(),
        };
        let reply = Worker::start(language)?.ask(&Request::Probe(probe))?;
        anyhow::Ok(reply.cycles as f64 / 1e3)
    };
    let (ours, theirs) = (millis(Language::Rust)?, millis(Language::Go)?);
    let unit = format!(
        "of client-go's time, {} ms against {} ms",
        number(ours),
        number(theirs)
    );
    Ok(vec![Check::under(ours / theirs, 0.1, &unit)])
}
