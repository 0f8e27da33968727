//! Three processes run the same schedule with skewed clocks, and each tick's job runs once.
//!
//!     cargo run --example cron_once [URL]

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use clap::Parser;
use dlock::distributed_lock;
use tokio::io::AsyncReadExt;

const TICKS: u64 = 3;

/// The job ends at once, so a plain lock would be free again before a slower host asked for it.
/// `min_hold` keeps it taken for longer than any skew, even after this process exits.
#[distributed_lock(key = "report:<tick>", min_hold = "5m")]
async fn send_report(tick: u64) -> Result<(), dlock::Error> {
    println!("{tick}");
    Ok(())
}

/// One host's scheduler, which ticks every second. Its locks are at `DLOCK_URL`.
async fn host(first_tick: u64, skew: Duration) -> Result<()> {
    for tick in first_tick..first_tick + TICKS {
        let due = UNIX_EPOCH + Duration::from_secs(tick) + skew;
        tokio::time::sleep(due.duration_since(SystemTime::now()).unwrap_or_default()).await;
        match send_report(tick).await {
            Err(error) if error.is_busy() => {} // Another host had this tick.
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Runs one schedule in three processes, and exits non-zero unless each tick ran once.
#[derive(Parser)]
struct Args {
    /// Where the locks live, such as redis://127.0.0.1 [default: a temporary SQLite file]
    url: Option<String>,
    /// Be one host, from this first tick and this many milliseconds late.
    #[arg(long, hide = true, num_args = 2)]
    host: Vec<u64>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let [first_tick, skew] = args.host[..] {
        dlock_examples::exit_with_parent();
        return host(first_tick, Duration::from_millis(skew)).await;
    }

    let folder = tempfile::tempdir()?;
    let url = dlock_examples::shared_url(args.url, folder.path()).await?;
    let first_tick = UNIX_EPOCH.elapsed()?.as_secs() + 1;
    let mut hosts = Vec::new();
    for skew in [0, 200, 400] {
        let mut command = dlock_examples::child(&url)?;
        command
            .arg("--host")
            .args([first_tick, skew].map(|n| n.to_string()));
        hosts.push((skew, command.spawn()?));
    }

    let mut runs = Vec::new();
    for (skew, mut host) in hosts {
        let mut output = String::new();
        host.stdout
            .take()
            .expect("piped")
            .read_to_string(&mut output)
            .await?;
        ensure!(host.wait().await?.success(), "a host failed");
        println!(
            "The host that is {skew:>3} ms late ran {} of {TICKS} ticks.",
            output.lines().count()
        );
        runs.extend(output.lines().flat_map(str::parse::<u64>));
    }
    runs.sort_unstable();
    ensure!(
        runs.iter().copied().eq(first_tick..first_tick + TICKS),
        "the runs were {runs:?}"
    );
    println!("Each tick ran exactly once.");
    Ok(())
}
