//! What teams write by hand on a database. Both are only run on fresh keys.
//!
//! They do without sqlx's pool, which would add a ping to every statement.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use protocol::{Connect, Store};
use sqlx::{AnyConnection, Connection, query, raw_sql};
use tokio::sync::Mutex;

use super::{Claim, Contender, LEASE, Pool, Timed};

/// `INSERT` to lock and `DELETE` to release.
pub struct Recipe {
    connections: Pool<Mutex<AnyConnection>>,
    insert: &'static str,
    delete: &'static str,
}

impl Contender for Recipe {
    async fn connect(connect: &Connect) -> Result<Self> {
        let connections = open(connect).await?;
        raw_sql(
            "CREATE TABLE IF NOT EXISTS recipe_locks \
             (name VARCHAR(255) PRIMARY KEY, owner BIGINT NOT NULL, expires_at BIGINT NOT NULL)",
        )
        .execute(&mut *connections.0[0].lock().await)
        .await?;
        let (insert, delete) = match connect.endpoint.store {
            Store::Postgres => (
                "INSERT INTO recipe_locks VALUES ($1, $2, $3)",
                "DELETE FROM recipe_locks WHERE name = $1 AND owner = $2",
            ),
            _ => (
                "INSERT INTO recipe_locks VALUES (?, ?, ?)",
                "DELETE FROM recipe_locks WHERE name = ? AND owner = ?",
            ),
        };
        Ok(Self {
            connections,
            insert,
            delete,
        })
    }

    fn cycle(&self, claim: Claim<'_>, body: impl Timed) -> impl Timed {
        async move {
            let (key, owner) = (claim.key.to_string(), fastrand::i64(..));
            let expiry = (SystemTime::UNIX_EPOCH.elapsed()? + LEASE).as_millis() as i64;
            let insert = query(self.insert).bind(&key).bind(owner).bind(expiry);
            insert
                .execute(&mut *self.connections.take(claim).await)
                .await?;
            let waited = body.await;
            let delete = query(self.delete).bind(&key).bind(owner);
            let deleted = delete
                .execute(&mut *self.connections.take(claim).await)
                .await?;
            ensure!(deleted.rows_affected() == 1, "the lock was lost");
            waited
        }
    }
}

/// PostgreSQL's session locks, which write nothing and keep a connection while they are held.
pub struct Advisory(Pool<Mutex<AnyConnection>>);

impl Contender for Advisory {
    async fn connect(connect: &Connect) -> Result<Self> {
        Ok(Self(open(connect).await?))
    }

    fn cycle(&self, claim: Claim<'_>, body: impl Timed) -> impl Timed {
        async move {
            let mut connection = self.0.take(claim).await;
            let key = claim.key.number as i64;
            // The cast gives the driver a column type that it knows, in place of `void`.
            let lock = query("SELECT pg_advisory_lock($1)::text").bind(key);
            lock.execute(&mut *connection).await?;
            let waited = body.await;
            let unlock = query("SELECT pg_advisory_unlock($1)").bind(key);
            unlock.execute(&mut *connection).await?;
            waited
        }
    }
}

async fn open(connect: &Connect) -> Result<Pool<Mutex<AnyConnection>>> {
    sqlx::any::install_default_drivers();
    let open = async || {
        let mut connection = AnyConnection::connect(&connect.endpoint.url).await?;
        if connect.endpoint.store == Store::Sqlite {
            // The launcher has put the file in WAL mode.
            raw_sql("PRAGMA busy_timeout = 60000")
                .execute(&mut connection)
                .await?;
        }
        Ok(Mutex::new(connection))
    };
    Pool::open(connect, open).await
}
