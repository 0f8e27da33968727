//! A holder stalls past its lease, the lock passes on, and the database refuses the late write.
//!
//!     cargo run --example fencing [URL]

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dlock::sql::{self, Fences};
use dlock::{Guard, Mutex};
use dlock_examples::bank::{Bank, set_balance};
use sqlx::Any;

async fn write(bank: &Bank, fences: &Fences<Any>, guard: &Guard, balance: i64) -> Result<()> {
    // The transaction comes back only if no later holder has written.
    let mut tx = fences.check(bank.pool.begin().await?, guard).await?;
    set_balance(&mut tx, 1, balance).await?;
    Ok(tx.commit().await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = dlock_examples::url();
    dlock::init(&url).await?;
    let bank = Bank::open(&url).await?;
    let fences = Fences::open_table(&bank.pool, "dlock_example_fences").await?;

    // No renewals, as if its machine had frozen.
    let stalling = Mutex::new("account:1")
        .lease(Duration::from_secs(1))
        .renew(false);
    let ada = stalling.lock().await?;
    println!("Ada has the lock, with fence {}, and stalls.", ada.fence());

    let bob = tokio::spawn(Mutex::new("account:1").lock()).await??;
    println!(
        "Her lease runs out. Bob has the lock, with fence {}.",
        bob.fence()
    );
    write(&bank, &fences, &bob, 1200).await?;
    println!("Bob sets the balance to 1200.");

    println!("Ada wakes, and tries to set it to 900.");
    match write(&bank, &fences, &ada, 900)
        .await
        .map_err(|error| error.downcast())
    {
        Err(Ok(refusal @ sql::Error::StaleFence { .. })) => println!("Refused: {refusal}."),
        other => bail!("her write should be refused as stale, but gave {other:?}"),
    }

    let balance = bank.balance(1).await?;
    println!("The balance is {balance}.");
    ensure!(balance == 1200, "Bob's write was overwritten");
    bank.close().await
}
