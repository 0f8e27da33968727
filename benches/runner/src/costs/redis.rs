//! What dlock costs on Redis besides its cycles. Each row has a new server and new processes.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use harness::servers::redis::RedisServer;
use protocol::{Library, Probe};

use super::client::{Client, median_of};
use crate::figures::quantile;
use crate::outcome::Check;
use crate::workers::sibling;

/// dlock's default.
const LEASE: Duration = Duration::from_secs(30);

pub fn command(quick: bool) -> Result<Vec<Check>> {
    let server = RedisServer::start();
    let mut dlock = Command::new(sibling("dlock")?);
    dlock
        .env("DLOCK_URL", server.url())
        .args(["run", "job", "--", "true"]);
    let mut ping = Command::new("redis-cli");
    ping.args(["-h", "127.0.0.1", "-p", &server.port().to_string(), "ping"]);

    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..if quick { 11 } else { 201 } {
        for (command, times) in [&mut dlock, &mut ping].into_iter().zip(&mut times) {
            let start = Instant::now();
            let status = command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .status()?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
            ensure!(status.success(), "{command:?} ended with {status}");
        }
    }
    let [ours, theirs] = times.map(|mut times| quantile(&mut times, 0.5));
    let unit = format!("times as long as `redis-cli ping`, {ours:.1} ms against {theirs:.1} ms");
    Ok(vec![Check::under(ours / theirs, 3.0, &unit)])
}

pub fn reentry(_quick: bool) -> Result<Vec<Check>> {
    const TIMES: u64 = 200_000;
    let server = RedisServer::start();
    let mut client = Client::open(server.url())?;
    client.step(Probe::Hold { keys: 1 })?;
    let ways = [
        (Library::Macro, "ns by the attribute"),
        (Library::Guard, "ns by a guard"),
    ];
    let check = |(through, unit)| {
        let seconds = median_of(5, || {
            client.time(Probe::Reenter {
                times: TIMES,
                through,
            })
        })?;
        Ok(Check::under(seconds * 1e9 / TIMES as f64, 500.0, unit))
    };
    ways.into_iter().map(check).collect()
}

pub fn held(quick: bool) -> Result<Vec<Check>> {
    const KEYS: u64 = 100_000;
    let holding = hold(KEYS, if quick { LEASE * 2 / 5 } else { LEASE * 3 })?;
    Ok(vec![
        Check::none(holding.lost, "lost"),
        Check::under(holding.bytes / KEYS as f64, 500.0, "bytes each"),
        Check::under(holding.busy * 100.0, 2.0, "percent of a core to renew"),
    ])
}

pub fn million(quick: bool) -> Result<Vec<Check>> {
    let mut tenths = (0..3)
        .map(|_| hold(100_000, Duration::ZERO))
        .collect::<Result<Vec<_>>>()?;
    tenths.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let tenth = &tenths[1];
    // Longer than a lease, so that every one depends on its renewal.
    let all = hold(
        1_000_000,
        if quick { Duration::ZERO } else { LEASE * 7 / 6 },
    )?;
    let time = format!(
        "times the time to take and release 100,000, at {:.1} s",
        all.seconds
    );
    Ok(vec![
        Check::none(all.lost, "lost"),
        Check::at_most(all.seconds / tenth.seconds, 12.0, &time),
        Check::at_most(
            all.bytes_at_first / tenth.bytes_at_first,
            12.0,
            "times the memory",
        ),
    ])
}

pub fn waiting(quick: bool) -> Result<Vec<Check>> {
    const TASKS: u64 = 10_000;
    let server = RedisServer::start();
    let (mut holder, mut waiter) = (Client::open(server.url())?, Client::open(server.url())?);
    holder.step(Probe::Hold { keys: 1 })?;
    let (requests, seconds) = count_requests(&server, || {
        waiter.step(Probe::Wait { tasks: TASKS })?;
        sleep(watch(quick));
        Ok(())
    })?;
    holder.step(Probe::Close)?;
    Ok(vec![
        Check::under(requests as f64 / seconds, 5.0, "commands a second"),
        Check::none(TASKS - waiter.step(Probe::CountServed)?, "never served"),
    ])
}

pub fn idle(quick: bool) -> Result<Vec<Check>> {
    let server = RedisServer::start();
    let client = Client::open(server.url())?;
    let before = client.cpu()?;
    let (requests, seconds) = count_requests(&server, || {
        sleep(watch(quick));
        Ok(())
    })?;
    Ok(vec![
        Check::at_most(requests as f64 / seconds, 1.0, "requests a second"),
        Check::under(
            (client.cpu()? - before) / seconds * 100.0,
            0.5,
            "percent of a core",
        ),
    ])
}

fn watch(quick: bool) -> Duration {
    Duration::from_secs(if quick { 3 } else { 10 })
}

struct Holding {
    /// To take the keys, and to release them.
    seconds: f64,
    /// How much the process had grown once it held the keys.
    bytes_at_first: f64,
    /// The same, or what it had grown to by the end if that is more.
    bytes: f64,
    /// The part of a core that the process used while it held them.
    busy: f64,
    /// By dlock's account, or by the server's if that is more.
    lost: u64,
}

fn hold(keys: u64, length: Duration) -> Result<Holding> {
    let server = RedisServer::start();
    let mut client = Client::open(server.url())?;
    let stored = || {
        let mut connection = server.connection();
        let mut scan = redis::cmd("SCAN");
        scan.cursor_arg(0)
            .arg(&["MATCH", "lock:order:*", "COUNT", "1000"]);
        let names = scan.iter::<Vec<u8>>(&mut connection)?;
        anyhow::Ok(names.collect::<Result<HashSet<_>, _>>()?.len() as u64)
    };

    let taking = client.time(Probe::Hold { keys })?;
    let (bytes_at_first, cpu_before, start) = (client.grown()?, client.cpu()?, Instant::now());
    sleep(length);
    let busy = (client.cpu()? - cpu_before) / start.elapsed().as_secs_f64();
    let bytes = client.grown()?.max(bytes_at_first);
    let kept = stored()?.min(client.step(Probe::CountHeld)?);
    let releasing = client.time(Probe::Close)?;
    let left = stored()?;
    ensure!(
        left == 0,
        "{left} of {keys} keys were still stored after the client closed"
    );
    Ok(Holding {
        seconds: taking + releasing,
        bytes_at_first,
        bytes,
        busy,
        lost: keys - kept,
    })
}

/// The commands that clients sent while `work` ran, and its seconds. A script counts as one.
pub fn count_requests(
    server: &RedisServer,
    work: impl FnOnce() -> Result<()>,
) -> Result<(u64, f64)> {
    const LAST: &str = "end-of-count";
    let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, server.port()));
    let mut monitor = connect()?;
    monitor.write_all(b"MONITOR\r\n")?;
    let mut lines = BufReader::new(monitor).lines().map_while(Result::ok);
    ensure!(
        lines.next().as_deref() == Some("+OK"),
        "Redis refused MONITOR"
    );
    let counter = thread::spawn(|| {
        let commands = lines.take_while(|line| !line.contains(LAST));
        commands.filter(|line| !line.contains(" lua] ")).count() as u64
    });

    let start = Instant::now();
    work()?;
    let mut marker = connect()?;
    marker.write_all(format!("ECHO {LAST}\r\n").as_bytes())?;
    let requests = counter
        .join()
        .map_err(|_| anyhow!("the counter panicked"))?;
    Ok((requests, start.elapsed().as_secs_f64()))
}
