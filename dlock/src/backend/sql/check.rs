//! Reports what a database's settings mean for its locks.

use super::Store;
use super::dialect::{Dialect, to_hex};
use super::driver::Access;
use crate::Finding;
use crate::backend::StoreError;

const DURABLE: &str =
    "A grant counts only once it is on disk, so locks and fences survive a crash of the database.";

const POLLING: &str =
    "Waiters queue in order, and poll for their turn at least four times a second.";

pub async fn check(store: &Store) -> Result<Vec<Finding>, StoreError> {
    let mut findings = vec![Finding::guarantee(
        "store-clock",
        "Leases run on the database's clock, so the clients' clocks do not matter.",
    )];
    let (durability, others) = match store.driver.table.dialect {
        Dialect::Postgres => postgres(store).await?,
        Dialect::MySql => mysql(store).await?,
        Dialect::Sqlite => sqlite(store).await?,
    };
    if durability.is_empty() {
        findings.push(Finding::guarantee("durable", DURABLE));
    }
    findings.extend(durability.into_iter().map(|remedy| {
        Finding::weakness(
            "not-durable",
            format!("A crash can make the database forget a lock that is held; {remedy}."),
        )
    }));
    findings.extend(others);
    Ok(findings)
}

/// The remedies for what is not durable, and the other findings.
type Report = (Vec<&'static str>, Vec<Finding>);

async fn postgres(store: &Store) -> Result<Report, StoreError> {
    let table = to_hex(store.driver.table.name.as_bytes());
    let [fsync, logged, replicated, synchronous] = ask(
        store,
        &format!(
            "SELECT current_setting('fsync') = 'on', relpersistence = 'p', \
             EXISTS (SELECT FROM pg_stat_replication), \
             current_setting('synchronous_standby_names') <> '' \
             AND current_setting('synchronous_commit') <> 'local' FROM pg_class \
             WHERE oid = to_regclass(convert_from(decode('{table}', 'hex'), 'UTF8'));"
        ),
    )
    .await?;
    let remedies = unmet([
        (fsync, "turn `fsync` on"),
        (logged, "make the table logged"),
    ]);
    let mut findings = Vec::new();
    if synchronous {
        findings.push(Finding::guarantee(
            "replicated",
            "A grant counts only once the synchronous standbys have it.",
        ));
    } else if replicated {
        findings.push(Finding::weakness(
            "async-replica",
            "A failover to an asynchronous standby can forget a lock that is held; set \
             `synchronous_standby_names`, and leave `synchronous_commit` on.",
        ));
    }
    #[cfg(feature = "postgres")]
    if let Some(options) = store.postgres() {
        findings.push(match super::listen::probe(store, options).await? {
            Some(_) => Finding::guarantee(
                "push",
                "Waiters and the holders of a forced lock are told at once.",
            ),
            None => Finding::weakness("no-push", super::listen::DEAF),
        });
    }
    Ok((remedies, findings))
}

async fn mysql(store: &Store) -> Result<Report, StoreError> {
    let question =
        "SELECT @@innodb_flush_log_at_trx_commit IN (1, 3), @@log_bin, @@sync_binlog = 1;";
    let [flushed, binary_log, synced] = ask(store, question).await?;
    let definition = format!("SHOW CREATE TABLE {};", store.driver.table.name);
    let definition = store.driver.run_aside(Access::Read, &definition).await?;
    let definition = definition.into_iter().flatten().flatten().next_back();
    let innodb = definition.is_some_and(|text| text.contains("ENGINE=InnoDB"));
    let remedies = unmet([
        (flushed, "set `innodb_flush_log_at_trx_commit` to 1"),
        (synced || !binary_log, "set `sync_binlog` to 1"),
        (innodb, "keep the table in InnoDB"),
    ]);
    let mut findings = vec![Finding::guarantee("polling", POLLING)];
    if binary_log {
        findings.push(Finding::weakness(
            "async-replica",
            "If this server has replicas, a failover can forget a lock that is held, unless \
             replication is semi-synchronous and waits before it commits.",
        ));
    }
    Ok((remedies, findings))
}

async fn sqlite(store: &Store) -> Result<Report, StoreError> {
    let question = "SELECT synchronous >= 2, journal_mode = 'wal' \
        FROM pragma_synchronous, pragma_journal_mode;";
    let [synced, wal] = ask(store, question).await?;
    let remedies = unmet([(synced, "build SQLite with its default `synchronous`")]);
    let mut findings = vec![Finding::guarantee("polling", POLLING)];
    if !wal {
        findings.push(Finding::weakness(
            "no-wal",
            "A long read of this file holds up renewals; run `PRAGMA journal_mode = WAL` on it.",
        ));
    }
    Ok((remedies, findings))
}

fn unmet<const N: usize>(needs: [(bool, &'static str); N]) -> Vec<&'static str> {
    let unmet = needs.into_iter().filter(|(met, _)| !met);
    unmet.map(|(_, remedy)| remedy).collect()
}

/// Runs a query that gives one row of truths.
async fn ask<const N: usize>(store: &Store, query: &str) -> Result<[bool; N], StoreError> {
    let cells = store.driver.run_aside(Access::Read, query).await?.concat();
    let is_true = |cell: &Option<String>| matches!(cell.as_deref(), Some("t" | "1" | "ON"));
    Ok(std::array::from_fn(|index| {
        cells.get(index).is_some_and(is_true)
    }))
}
