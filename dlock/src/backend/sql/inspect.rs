//! What operators ask: who holds a key, which keys are held, and to let one go.

use std::sync::Arc;
use std::time::Duration;

use super::append::Appends;
use super::dialect::{from_hex, to_hex};
use super::journal::Journal;
use super::news;
use super::request::Access;
use super::store::SqlStore;
use super::table::{FLOOR, Row};
use crate::backend::rules::text::Stamp;
use crate::backend::rules::{ForceWait, Op, Outcome, micros};
use crate::backend::{ForceTarget, ForceUnlock, Forced, Page, StoreError};
use crate::clock::Moment;
use crate::info::{Holder, LockInfo};

const PAGE_SIZE: usize = 500;

pub async fn inspect(store: &SqlStore, key: &str) -> Result<LockInfo, StoreError> {
    let row = fetch(store, key, Access::Read, "").await?;
    Ok(describe(store, key, row.as_ref()))
}

pub async fn kept_value(store: &SqlStore, key: &str) -> Result<Option<Arc<str>>, StoreError> {
    let row = fetch(store, key, Access::Read, "").await?;
    Ok(row.and_then(|row| {
        let mut state = row.replay(store.grace, None)?.state;
        state.advance(row.now);
        state.kept_value().cloned()
    }))
}

pub async fn list(
    store: &SqlStore,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<Page, StoreError> {
    let table = &store.driver.table;
    let after = cursor.map_or(Some(FLOOR.into()), from_hex);
    let after = after.ok_or_else(|| StoreError::config("the cursor is not from this store"))?;
    let script = table.page(&table.name_of(prefix), &after, PAGE_SIZE);
    let rows = store.driver.rows_aside(Access::Read, &script).await?;
    let locks = rows.iter().filter_map(|row| {
        let lock = describe(store, table.key_of(&row.name)?, Some(row));
        (!lock.holders.is_empty()).then_some(lock)
    });
    Ok(Page {
        locks: locks.collect(),
        next: rows.get(PAGE_SIZE - 1).map(|last| to_hex(&last.name)),
    })
}

pub async fn force_unlock(
    store: &SqlStore,
    key: &str,
    how: &ForceUnlock,
) -> Result<Forced, StoreError> {
    let (driver, table) = (&store.driver, &store.driver.table);
    let stamp = Stamp::random(store.context.client());
    let Some(row) = fetch(store, key, Access::Read, "").await? else {
        return Ok(Forced::new(false, Duration::ZERO));
    };
    let Some(journal) = row.replay(store.grace, None) else {
        let resets = how.target == ForceTarget::All;
        if resets {
            let script = table.reset(&row.name, stamp) + &store.marker.revoke(table);
            driver.run_aside(Access::Write, &script).await?;
        }
        return Ok(Forced::new(resets, Duration::ZERO));
    };

    // The grace is counted from the record's time, but holders can confirm until it is committed.
    let (allowance, sent) = (store.grace / 8, Moment::now());
    let ops = journal
        .state
        .force(how, ForceWait::Grace(store.grace + allowance));
    let mut appends = Appends::new(stamp, 0);
    appends.push(&row.name, &ops, None);
    let script = table.append(&appends) + &store.marker.revoke(table);
    let after = fetch(store, key, Access::Write, &script).await?;
    let overrun = (Moment::now() - sent).saturating_sub(allowance);
    let journal = after.and_then(|row| row.replay(store.grace, Some(journal)));
    let journal =
        journal.ok_or_else(|| StoreError::unavailable("the lock's row was overwritten"))?;
    let (state, outcomes) = (&journal.state, &journal.outcomes);
    if state.is_empty() {
        store.sweeper.emptied(&row.name, stamp);
    }
    let mut script = news::announce(&store.context, table.dialect, key, state, outcomes);
    if let Some(compaction) = journal.overdue_compaction() {
        script += &table.compact(&row.name, &compaction);
    }
    if !script.is_empty()
        && let Err(error) = driver.run_aside(Access::Write, &script).await
    {
        tracing::debug!(%error, "could not announce a forced unlock");
    }
    if !overrun.is_zero() && !store.grace.is_zero() && !how.immediate {
        prolong_grace(store, &row.name, &journal, overrun).await?;
    }
    Ok(state.forced(outcomes))
}

/// Makes grants wait `overrun` longer for the holders that the journal's last record evicted.
async fn prolong_grace(
    store: &SqlStore,
    name: &[u8],
    journal: &Journal,
    overrun: Duration,
) -> Result<(), StoreError> {
    let evicted = journal.outcomes.iter().flat_map(Outcome::evicted);
    let mut holds = Vec::from_iter(evicted.filter_map(|&it| journal.state.holds.get(it).cloned()));
    holds
        .iter_mut()
        .for_each(|hold| hold.until += micros(overrun));
    let mut appends = Appends::new(Stamp::random(store.context.client()), 0);
    appends.push(
        name,
        &Vec::from_iter(holds.into_iter().map(Op::Expired)),
        None,
    );
    let script = store.driver.table.append(&appends);
    store
        .driver
        .run_aside(Access::Write, &script)
        .await
        .map(drop)
}

/// Runs `before`, and then reads the key's row.
async fn fetch(
    store: &SqlStore,
    key: &str,
    access: Access,
    before: &str,
) -> Result<Option<Row>, StoreError> {
    let name = store.driver.table.name_of(key);
    let script = before.to_owned() + &store.driver.table.select([&*name]);
    let rows = store.driver.rows_aside(access, &script).await?;
    Ok(rows.into_iter().find(|row| row.name == name))
}

fn describe(store: &SqlStore, key: &str, row: Option<&Row>) -> LockInfo {
    let Some(row) = row else {
        return LockInfo::new(key, Vec::new(), 0);
    };
    match row.replay(store.grace, None) {
        Some(journal) => journal.state.describe(key, row.now),
        None => LockInfo::new(key, vec![Holder::default()], 0),
    }
}
