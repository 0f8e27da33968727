//! Reports what a database's settings mean for its locks.

use super::dialect::{API_ROLES, Dialect};
use super::request::Access;
use super::store::SqlStore;
use crate::backend::StoreError;
use crate::info::Finding;

const POLLING: &str = "Waiters queue in order, and the first of them poll for their turn at least four times a second.";

pub async fn check(store: &SqlStore) -> Result<Vec<Finding>, StoreError> {
    let report = match store.driver.table.dialect {
        Dialect::Postgres => postgres(store).await?,
        Dialect::MySql => mysql(store).await?,
        Dialect::Sqlite => sqlite(store).await?,
    };
    let mut findings = vec![
        Finding::guarantee("table", format!("Locks are in the table {}.", report.table)),
        Finding::guarantee(
            "store-clock",
            "Leases run on the database's clock, so the clients' clocks do not matter.",
        ),
    ];
    findings.push(match store.grace.is_zero() {
        true => Finding::weakness(
            "no-grace",
            "A key that the database forgets can be granted while its holder runs; remove `grace=0s`.",
        ),
        false => Finding::guarantee(
            "grace",
            format!(
                "After a failover, a restart or the loss of the table, nothing is granted for {}, \
                 so that forgotten holders have stopped.",
                humantime::format_duration(store.grace)
            ),
        ),
    });
    let remedies = report.durability.iter().filter(|(met, _)| !met);
    findings.extend(remedies.map(|(_, remedy)| {
        let text = format!("A crash can lose holds, minimum holds and kept values; {remedy}.");
        Finding::weakness("not-durable", text)
    }));
    if report.durability.iter().all(|(met, _)| *met) {
        findings.push(Finding::guarantee(
            "durable",
            "A grant counts only once it is on disk, so locks and fences survive a crash of the database.",
        ));
    }
    findings.extend(report.others);
    Ok(findings)
}

struct Report {
    /// The table that the URL's name leads to.
    table: String,
    /// Whether each condition for durability is met, and the remedy if not.
    durability: Vec<(bool, &'static str)>,
    others: Vec<Finding>,
}

async fn postgres(store: &SqlStore) -> Result<Report, StoreError> {
    let name = Dialect::Postgres.text(&store.driver.table.name);
    let question = format!(
        "SELECT format('%s.%I', relnamespace::regnamespace, relname), \
         current_setting('fsync'), relpersistence = 'p', EXISTS (SELECT FROM pg_stat_replication), \
         current_setting('synchronous_standby_names') <> '' \
           AND current_setting('synchronous_commit') <> 'local', \
         NOT relrowsecurity AND EXISTS (SELECT FROM pg_roles WHERE rolname IN {API_ROLES} \
           AND has_table_privilege(pg_roles.oid, ours.oid, 'SELECT, INSERT, UPDATE, DELETE')), \
         (SELECT string_agg(relnamespace::regnamespace::text, ', ') FROM pg_class \
           WHERE relname = ours.relname AND oid <> ours.oid AND relkind = 'r' \
           AND relpersistence <> 't' AND cardinality(parse_ident({name})) = 1) \
         FROM pg_class AS ours WHERE oid = to_regclass({name});"
    );
    let [
        table,
        fsync,
        logged,
        replicated,
        synchronous,
        exposed,
        schemas,
    ] = ask(store, &question).await?;
    let mut others = Vec::new();
    if is_true(&synchronous) {
        others.push(Finding::guarantee(
            "replicated",
            "A grant counts only once the synchronous standbys have it.",
        ));
    } else if is_true(&replicated) {
        others.push(Finding::weakness(
            "async-replica",
            "A failover to an asynchronous standby can lose recent holds, minimum holds and kept \
             values; set `synchronous_standby_names`, and leave `synchronous_commit` on.",
        ));
    }
    if is_true(&exposed) {
        let text = format!(
            "An API such as Supabase's can serve the lock table to anyone; \
             run `REVOKE ALL ON {table} FROM anon, authenticated`."
        );
        others.push(Finding::weakness("exposed-table", text));
    }
    if !schemas.is_empty() {
        let text = format!(
            "Clients that find a table of the same name in {schemas} are not excluded; \
             name the schema in every URL, as in `table={table}`."
        );
        others.push(Finding::weakness("several-tables", text));
    }
    #[cfg(feature = "postgres")]
    if let Some(options) = store.postgres() {
        others.push(match super::listen::probe(store, options).await? {
            Some(_) => Finding::guarantee(
                "push",
                "Waiters and the holders of a forced lock are told at once.",
            ),
            None => Finding::weakness("no-push", super::listen::DEAF),
        });
    }
    let durability = vec![
        (is_true(&fsync), "turn `fsync` on"),
        (is_true(&logged), "make the table logged"),
    ];
    Ok(Report {
        table,
        durability,
        others,
    })
}

async fn mysql(store: &SqlStore) -> Result<Report, StoreError> {
    let columns = "concat(TABLE_SCHEMA, '.', TABLE_NAME), ENGINE = 'InnoDB', \
        @@innodb_flush_log_at_trx_commit IN (1, 3), @@log_bin, @@sync_binlog = 1";
    let question = Dialect::mysql_table_fact(columns, &store.driver.table.given_name);
    let [table, innodb, flushed, binary_log, synced] = ask(store, &question).await?;
    let mut others = vec![Finding::guarantee("polling", POLLING)];
    if is_true(&binary_log) {
        others.push(Finding::weakness(
            "async-replica",
            "If this server has replicas, a failover can lose recent holds, minimum holds and kept \
             values, unless replication is semi-synchronous and waits before it commits.",
        ));
    }
    let durability = vec![
        (
            is_true(&flushed),
            "set `innodb_flush_log_at_trx_commit` to 1",
        ),
        (
            is_true(&synced) || !is_true(&binary_log),
            "set `sync_binlog` to 1",
        ),
        (is_true(&innodb), "keep the table in InnoDB"),
    ];
    Ok(Report {
        table,
        durability,
        others,
    })
}

async fn sqlite(store: &SqlStore) -> Result<Report, StoreError> {
    let question = "SELECT file, synchronous >= 2, journal_mode = 'wal' \
        FROM pragma_database_list, pragma_synchronous, pragma_journal_mode WHERE name = 'main';";
    let [file, synced, wal] = ask(store, question).await?;
    let mut others = vec![Finding::guarantee("polling", POLLING)];
    if !is_true(&wal) {
        others.push(Finding::weakness(
            "no-wal",
            "Reads and writes of this file hold each other up, which can pause a holder; \
             run `PRAGMA journal_mode = WAL` on it.",
        ));
    }
    Ok(Report {
        table: format!("{} of {file}", store.driver.table.given_name),
        durability: vec![(
            is_true(&synced),
            "build SQLite with its default `synchronous`",
        )],
        others,
    })
}

/// Runs a query that gives one row. A null is read as empty text.
async fn ask<const N: usize>(store: &SqlStore, query: &str) -> Result<[String; N], StoreError> {
    let rows = store.driver.run_aside(Access::Read, query).await?;
    let mut cells = rows.into_iter().flatten();
    // The names in it were read from the database, and are going to a terminal.
    let printable = |cell: String| cell.replace(char::is_control, "?");
    Ok(std::array::from_fn(|_| {
        printable(cells.next().flatten().unwrap_or_default())
    }))
}

fn is_true(cell: &str) -> bool {
    matches!(cell, "t" | "1" | "on" | "ON")
}
