//! A guard's life: it releases when dropped, lends its lock to nested calls, and reports a loss.
//!
//!     cargo run --example guard [URL]

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dlock::{Client, Mutex, distributed_lock};

#[distributed_lock(key = "invoice:<id>", wait = "0s", guard = guard)]
async fn add_line(id: u64) -> Result<u64> {
    Ok(guard.fence())
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = dlock_examples::url();
    dlock::init(&url).await?;
    // Stands for another process.
    let other = Client::connect(&url).await?;
    let invoice = Mutex::new("invoice:7").lease(Duration::from_secs(6));

    {
        let _guard = invoice.lock().await?;
        let intruder = other.mutex("invoice:7").try_lock().await?;
        ensure!(intruder.is_none(), "two holders at once");
        println!("While a guard lives, nobody else gets the lock.");
    }
    let Some(guard) = invoice.try_lock().await? else {
        bail!("the dropped guard kept its lock");
    };
    println!("Dropping it releases the lock.");

    let inner_fence = guard.scope(add_line(7)).await??;
    ensure!(
        inner_fence == guard.fence(),
        "the nested call took a new hold"
    );
    println!("A call in its scope re-enters the lock, and does not wait for itself.");

    other.force_unlock("invoice:7").await?;
    let long_job = tokio::time::sleep(Duration::from_secs(60));
    match guard.scope(long_job).await {
        Err(error) if error.is_lost() => println!("A forced unlock stops the work: {error}."),
        other => bail!("the job should have been stopped, but gave {other:?}"),
    }
    Ok(())
}
