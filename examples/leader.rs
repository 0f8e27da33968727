//! Three nodes campaign. One leads at a time, and the next takes over when it steps down.
//!
//!     cargo run --example leader [URL]

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use dlock::Client;

static SOMEONE_LEADS: AtomicBool = AtomicBool::new(false);

async fn node(url: &str, name: &str) -> Result<()> {
    // A client of its own, as a separate process would have.
    let client = Client::connect(url).await?;
    let election = &client.election("scheduler");

    // The body runs only while this node leads. If the lock is lost, the body is stopped and the
    // node campaigns again. A real one would loop for ever; returning steps down.
    let term = |guard: dlock::Guard| async move {
        ensure!(
            !SOMEONE_LEADS.swap(true, Ordering::SeqCst),
            "two leaders at once"
        );
        println!("{name} leads, with fence {}", guard.fence());

        // Any process can ask who leads.
        let leader = election.leader().await?.and_then(|leader| leader.value);
        ensure!(
            leader.as_deref() == Some(name),
            "the store names {leader:?}"
        );

        tokio::time::sleep(Duration::from_millis(300)).await;
        println!("{name} steps down");
        SOMEONE_LEADS.store(false, Ordering::SeqCst);
        Ok(())
    };
    election.lead(name, term).await?;
    client.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = dlock_examples::url();
    tokio::try_join!(
        node(&url, "node-a"),
        node(&url, "node-b"),
        node(&url, "node-c")
    )?;
    println!("Each led once, and never two at a time.");
    Ok(())
}
