//! A database of its own for each test, with four accounts.

use std::env;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use dlock::sql::Pessimistic;
use dlock_tests::process::PATIENCE;
use dlock_tests::servers::sql::{Engine, SqlServer};
use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyConnection, AnyPool, AssertSqlSafe, Transaction, query_scalar, raw_sql};

/// Set in a test's child processes, to the URL of their parent's database.
pub const PARENT_URL: &str = "DLOCK_TEST_PARENT_URL";
pub const OPENING_BALANCE: i64 = 1000;

pub type Tx = Transaction<'static, Any>;

pub struct Db {
    pub engine: Engine,
    pub url: String,
    pub pool: AnyPool,
    /// The name of the running test.
    pub test: &'static str,
    _file: Option<SqlServer>,
}

impl Db {
    pub async fn for_test(engine: Engine, test: &'static str) -> Self {
        static POSTGRES: OnceLock<SqlServer> = OnceLock::new();
        static MYSQL: OnceLock<SqlServer> = OnceLock::new();

        let parent_url = env::var(PARENT_URL).ok();
        let (url, file) = match (parent_url.clone(), engine) {
            (Some(url), _) => (url, None),
            (None, Engine::Sqlite) => {
                let file = SqlServer::start(engine);
                (file.url(), Some(file))
            }
            (None, Engine::MySql) => (new_database(&MYSQL, engine).await, None),
            (None, _) => (new_database(&POSTGRES, engine).await, None),
        };
        let db = Self {
            engine,
            pool: pool(&url, 12).await,
            url,
            test,
            _file: file,
        };
        if parent_url.is_none() {
            db.run("CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT, version INT)")
                .await;
            let rows = [0, 1, 2, 3].map(|id| format!("({id}, {OPENING_BALANCE}, 0)"));
            db.run(&format!("INSERT INTO accounts VALUES {}", rows.join(", ")))
                .await;
        }
        db
    }

    pub async fn locks(&self) -> Pessimistic<Any> {
        Pessimistic::open(&self.pool).await.unwrap().wait(PATIENCE)
    }

    pub async fn begin(&self) -> Tx {
        self.pool.begin().await.unwrap()
    }

    pub async fn run(&self, sql: &str) {
        run(&mut self.pool.acquire().await.unwrap(), sql).await;
    }

    pub async fn number(&self, sql: &str) -> i64 {
        number(&mut self.pool.acquire().await.unwrap(), sql).await
    }

    pub async fn balance(&self, id: i64) -> i64 {
        balance(&mut self.pool.acquire().await.unwrap(), id).await
    }

    /// Waits until a query gives `expected`.
    pub async fn until(&self, sql: &str, expected: i64) {
        let start = Instant::now();
        while self.number(sql).await != expected {
            assert!(start.elapsed() < PATIENCE, "`{sql}` never gave {expected}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

async fn new_database(server: &OnceLock<SqlServer>, engine: Engine) -> String {
    let server = server.get_or_init(|| SqlServer::start(engine));
    let name = format!("test_{}", fastrand::u64(..));
    server.execute(&format!("CREATE DATABASE {name}")).await;
    format!("{}/{name}", server.url().rsplit_once('/').unwrap().0)
}

pub async fn pool(url: &str, size: u32) -> AnyPool {
    sqlx::any::install_default_drivers();
    let options = AnyPoolOptions::new().max_connections(size);
    options
        .acquire_timeout(PATIENCE)
        .connect(url)
        .await
        .unwrap()
}

pub async fn run(connection: &mut AnyConnection, sql: &str) {
    let done = raw_sql(AssertSqlSafe(sql)).execute(connection).await;
    done.unwrap_or_else(|error| panic!("{sql}: {error}"));
}

pub async fn number(connection: &mut AnyConnection, sql: &str) -> i64 {
    let number = query_scalar(AssertSqlSafe(sql)).fetch_one(connection).await;
    number.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

pub async fn balance(connection: &mut AnyConnection, id: i64) -> i64 {
    number(
        connection,
        &format!("SELECT balance FROM accounts WHERE id = {id}"),
    )
    .await
}

pub async fn set_balance(connection: &mut AnyConnection, id: i64, balance: i64) {
    let update = format!("UPDATE accounts SET balance = {balance} WHERE id = {id}");
    run(connection, &update).await;
}
