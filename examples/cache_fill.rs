//! Three hundred callers on three hosts want a page that is slow to make, and it is made once.
//!
//!     cargo run --example cache_fill [URL]

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::ensure;
use dlock::{Client, distributed_once};
use futures_util::future::try_join_all;

static RENDERS: AtomicU32 = AtomicU32::new(0);

/// One caller runs the body. Those that come meanwhile, or within the next minute, get its result.
#[distributed_once(key = "page:<id>", keep = "1m", client = host)]
async fn page(host: Client, id: u32) -> Result<String, dlock::Error> {
    RENDERS.fetch_add(1, SeqCst);
    tokio::time::sleep(Duration::from_millis(500)).await;
    Ok(format!("<h1>Page {id}</h1>"))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Clients share nothing but the store, so each stands for a host.
    let url = dlock_examples::url();
    let hosts = try_join_all((0..3).map(|_| Client::connect(&url))).await?;
    let id = fastrand::u32(..);

    for cache in ["cold", "warm"] {
        let start = Instant::now();
        let callers = hosts.iter().cycle().take(300);
        let pages = try_join_all(callers.map(|host| page(host.clone(), id))).await?;
        println!(
            "With a {cache} cache, {} callers were served in {:.0?}.",
            pages.len(),
            start.elapsed()
        );
        ensure!(
            pages.iter().all(|page| *page == pages[0]),
            "the pages differ"
        );
    }
    let renders = RENDERS.load(SeqCst);
    println!("Renders: {renders}");
    ensure!(renders == 1, "the page should be made once");
    Ok(())
}
