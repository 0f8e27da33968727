//! Money moves between two accounts in both directions at once, in three ways that neither
//! deadlock nor lose an update.
//!
//!     cargo run --example transfer [URL]

use anyhow::{Result, ensure};
use dlock::distributed_lock;
use dlock::sql::{Optimistic, Pessimistic};
use dlock_examples::bank::{Bank, balance, set_balance};
use futures_util::future::try_join_all;
use sqlx::{Any, AnyConnection};

/// A distributed lock on both accounts. Keys are taken in byte order, however they are written.
#[distributed_lock(key = ["account:<from>", "account:<to>"])]
async fn multi_lock(bank: &Bank, from: i64, to: i64, amount: i64) -> Result<()> {
    let mut tx = bank.pool.begin().await?;
    move_money(&mut tx, from, to, amount).await?;
    // Commit in here, while the lock is still held.
    Ok(tx.commit().await?)
}

/// The transaction itself holds the keys, and its end releases them.
async fn pessimistic(
    bank: &Bank,
    locks: &Pessimistic<Any>,
    from: i64,
    to: i64,
    amount: i64,
) -> Result<()> {
    let mut tx = bank.pool.begin().await?;
    let keys = [from, to].map(|id| format!("account:{id}"));
    locks.lock_all(&mut tx, keys).await?;
    move_money(&mut tx, from, to, amount).await?;
    Ok(tx.commit().await?)
}

/// No lock while reading. If a row's version moves meanwhile, the read runs again.
async fn optimistic(bank: &Bank, from: i64, to: i64, amount: i64) -> Result<()> {
    let accounts = Optimistic::new("dlock_example_accounts").attempts(100);
    let read = || async { anyhow::Ok((bank.balance(from).await?, bank.balance(to).await?)) };
    let (mut tx, (payer, payee)) = accounts.update_all(&bank.pool, [from, to], read).await?;
    set_balance(&mut tx, from, payer - amount).await?;
    set_balance(&mut tx, to, payee + amount).await?;
    Ok(tx.commit().await?)
}

/// A read and then a write, which is wrong unless something keeps others out in between.
async fn move_money(db: &mut AnyConnection, from: i64, to: i64, amount: i64) -> Result<()> {
    let (payer, payee) = (balance(db, from).await?, balance(db, to).await?);
    set_balance(db, from, payer - amount).await?;
    set_balance(db, to, payee + amount).await
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = dlock_examples::url();
    dlock::init(&url).await?;
    let bank = Bank::open(&url).await?;
    let locks = Pessimistic::open_table(&bank.pool, "dlock_example_locks").await?;

    println!("Ten transfers of 30 from account 1 to 2 race with ten of 20 from 2 to 1.\n");
    race("multi-lock", &bank, |from, to, amount| {
        multi_lock(&bank, from, to, amount)
    })
    .await?;
    race("pessimistic", &bank, |from, to, amount| {
        pessimistic(&bank, &locks, from, to, amount)
    })
    .await?;
    race("optimistic", &bank, |from, to, amount| {
        optimistic(&bank, from, to, amount)
    })
    .await?;
    bank.close().await
}

async fn race<F>(name: &str, bank: &Bank, transfer: impl Fn(i64, i64, i64) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let expected = (bank.balance(1).await? - 100, bank.balance(2).await? + 100);
    try_join_all((0..10).flat_map(|_| [transfer(1, 2, 30), transfer(2, 1, 20)])).await?;
    let (first, second) = (bank.balance(1).await?, bank.balance(2).await?);
    println!("{name:<12} {first} + {second} = {}", first + second);
    ensure!(
        (first, second) == expected,
        "the balances should be {expected:?}"
    );
    Ok(())
}
