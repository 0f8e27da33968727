//! The SQL databases.

use sqlx::Connection;

use super::{Blow, Links, Store, StoreFault, crash, freeze, pick};
use crate::block_on;
use crate::servers::sql::{Engine, SqlServer};

impl Store for SqlServer {
    fn ports(&self) -> Vec<u16> {
        Vec::from_iter((self.engine() != Engine::Sqlite).then(|| self.port()))
    }

    fn url(&self, ports: &[u16]) -> String {
        (ports.first()).map_or_else(|| self.url(), |&port| self.url_through(port))
    }

    fn faults(&self) -> Vec<StoreFault> {
        match self.engine() {
            Engine::Sqlite => vec![StoreFault::Freeze],
            _ => vec![StoreFault::Crash, StoreFault::Freeze],
        }
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        if self.engine() == Engine::Sqlite {
            // A file is frozen by a stranger's long transaction, if that can get in.
            return block_on(async {
                let mut connection = self.connect().await;
                let _ = sqlx::raw_sql("BEGIN IMMEDIATE")
                    .execute(&mut connection)
                    .await;
                tokio::time::sleep(blow.length).await;
                let _ = connection.close().await;
            });
        }
        let pooler = *pick(&[None, self.pooler()], blow);
        let victim = pooler.unwrap_or(self.process());
        if blow.fault == StoreFault::Freeze {
            return freeze(victim, blow.length);
        }
        crash(victim, blow.length);
        match pooler {
            Some(pooler) => {
                pooler.restart();
                pooler.wait_for_port(self.port());
            }
            None => self.restart(),
        }
    }

    fn names(&self) -> Vec<String> {
        block_on(self.query("SELECT name FROM dlock_locks")).concat()
    }
}
