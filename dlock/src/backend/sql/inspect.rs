//! What operators ask: who holds a key, which keys are held, and to let one go.

use super::append::Appends;
use super::dialect::{from_hex, to_hex};
use super::driver::Access;
use super::journal::{Journal, Op, Outcome, Stamp};
use super::table::{FLOOR, Row};
use super::{Store, duration, news};
use crate::backend::{Page, StoreError};
use crate::info::{Holder, LockInfo};

const PAGE_SIZE: usize = 500;

pub async fn inspect(store: &Store, key: &str) -> Result<LockInfo, StoreError> {
    let row = fetch(store, key, Access::Read, "").await?;
    Ok(describe(key, row.as_ref()))
}

pub async fn list(store: &Store, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
    let table = &store.driver.table;
    let after = cursor.map_or(Some(FLOOR.into()), from_hex);
    let after = after.ok_or_else(|| StoreError::config("the cursor is not from this store"))?;
    let script = table.page(&table.name_of(prefix), &after, PAGE_SIZE);
    let rows = store.driver.rows_aside(Access::Read, &script).await?;
    let locks = rows.iter().filter_map(|row| {
        let lock = describe(table.key_of(&row.name)?, Some(row));
        (!lock.holders.is_empty()).then_some(lock)
    });
    Ok(Page {
        locks: locks.collect(),
        next: rows.get(PAGE_SIZE - 1).map(|last| to_hex(&last.name)),
    })
}

pub async fn force_unlock(store: &Store, key: &str) -> Result<bool, StoreError> {
    let (driver, table) = (&store.driver, &store.driver.table);
    let stamp = Stamp::random(store.context.client());
    let Some(row) = fetch(store, key, Access::Read, "").await? else {
        return Ok(false);
    };
    if row.replay().is_none() {
        let script = table.reset(&row.name, stamp);
        return driver.run_aside(Access::Write, &script).await.map(|_| true);
    }

    let mut appends = Appends::new(stamp, 0);
    appends.push(&row.name, &[Op::Unlock], None);
    let after = fetch(store, key, Access::Write, &table.append(&appends)).await?;
    let journal = after.and_then(|row| row.replay());
    let journal =
        journal.ok_or_else(|| StoreError::unavailable("the lock's row was overwritten"))?;
    let (state, outcomes) = (&journal.state, &journal.outcomes);
    if state.is_empty() {
        store.sweeper.emptied(&row.name, stamp);
    }
    let script = news::announce(&store.context, table.dialect, key, state, outcomes);
    if !script.is_empty()
        && let Err(error) = driver.run_aside(Access::Write, &script).await
    {
        tracing::debug!(%error, "could not announce a forced unlock");
    }
    Ok(matches!(&outcomes[..], [Outcome::Evicted(owners)] if !owners.is_empty()))
}

/// Runs `before`, and then reads the key's row.
async fn fetch(
    store: &Store,
    key: &str,
    access: Access,
    before: &str,
) -> Result<Option<Row>, StoreError> {
    let name = store.driver.table.name_of(key);
    let script = before.to_owned() + &store.driver.table.select([&*name]);
    let rows = store.driver.rows_aside(access, &script).await?;
    Ok(rows.into_iter().find(|row| row.name == name))
}

fn describe(key: &str, row: Option<&Row>) -> LockInfo {
    let mut lock = LockInfo {
        key: key.into(),
        ..LockInfo::default()
    };
    let Some(row) = row else {
        return lock;
    };
    let Some(Journal { mut state, .. }) = row.replay() else {
        lock.holders.push(Holder::default());
        return lock;
    };
    state.advance(row.now);
    lock.waiters = state.queue.len();
    let holders = state.holds.into_values().map(|hold| Holder {
        mode: hold.by.mode,
        process: Some(hold.by.process),
        fence: Some(hold.fence.unsigned_abs()),
        age: Some(duration(row.now - hold.since)),
        lease_left: Some(duration(hold.until - row.now)),
        value: hold.by.value,
        ..Holder::default()
    });
    lock.holders.extend(holders);
    lock
}
