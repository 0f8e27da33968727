//! Three processes run one schedule. Each tick runs once, and a tick whose host is killed is taken over.
//!
//!     cargo run --example cron_once [URL]

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use dlock::{Schedule, Tick};
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncBufReadExt, BufReader};

const TICKS: usize = 3;

/// Every host runs this. Its locks are at `DLOCK_URL`.
async fn host(job: &str) -> Result<(), dlock::Error> {
    Schedule::cron(job, "* * * * * *")? // Every second. "30 2 * * *" would be every night.
        .lease(Duration::from_secs(3))
        .retry_delay(Duration::ZERO)
        .run(send_report)
        .await
}

async fn send_report(tick: Tick) -> Result<()> {
    let second = tick.time.duration_since(UNIX_EPOCH)?.as_secs() % 60;
    println!("starts :{second:02} (attempt {})", tick.attempt);
    tokio::time::sleep(Duration::from_millis(500)).await;
    println!("finishes :{second:02}");
    Ok(())
}

/// Runs one schedule in three processes, and exits non-zero if a tick is lost or repeated.
#[derive(Parser)]
struct Args {
    /// Where the locks live, such as redis://127.0.0.1 [default: a temporary SQLite file]
    url: Option<String>,
    /// Be one host of the job with this name.
    #[arg(long, hide = true)]
    host: Option<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(job) = args.host {
        dlock_examples::exit_with_parent();
        return Ok(host(&job).await?);
    }

    let folder = tempfile::tempdir()?;
    let url = dlock_examples::shared_url(args.url, folder.path()).await?;
    let job = format!("report-{}", fastrand::u32(..));
    let (mut hosts, mut outputs) = (Vec::new(), Vec::new());
    for index in 0..3 {
        let mut host = dlock_examples::child(&url)?
            .args(["--host", &job])
            .spawn()?;
        let lines = BufReader::new(host.stdout.take().expect("piped")).lines();
        outputs.push(Box::pin(stream::unfold(
            lines,
            move |mut lines| async move { Some(((index, lines.next_line().await.ok()??), lines)) },
        )));
        hosts.push(host);
    }

    let mut events = stream::select_all(outputs);
    let mut interrupted = None;
    let mut finished = BTreeSet::new();
    while finished.len() < TICKS
        || interrupted
            .as_ref()
            .is_some_and(|tick| !finished.contains(tick))
    {
        let event = tokio::time::timeout(Duration::from_secs(30), events.next()).await;
        let (index, line) = event.ok().flatten().context("the hosts have stopped")?;
        println!("Host {index} {line}");
        let tick = line.split(' ').nth(1).context("a tick")?.to_owned();
        if line.starts_with("finishes") {
            ensure!(finished.insert(tick), "a tick ran twice");
        } else if interrupted.is_none() {
            hosts[index].kill().await?;
            println!("Host {index} is killed");
            interrupted = Some(tick);
        }
    }
    println!("The interrupted tick was taken over, and no tick finished twice.");
    Ok(())
}
