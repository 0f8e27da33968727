//! SQL databases: PostgreSQL, PgBouncer in front of it, MariaDB or MySQL, and a SQLite file.

mod mysql;
mod postgres;

use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row};

use crate::block_on;
use crate::certs::Certs;
use crate::process::{Server, free_port};

/// Which database to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// PostgreSQL.
    Postgres,
    /// PostgreSQL behind PgBouncer in transaction mode.
    PgBouncer,
    /// The first `mysqld` on `PATH`, be it MariaDB's or MySQL's.
    MySql,
    /// A file in a temporary folder. It has no process to crash or freeze.
    Sqlite,
}

/// How to start a database.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup<'a> {
    /// Whether commits reach the disk, as they do by default. If not, they still survive a
    /// [`crash`](SqlServer::crash), which spares the operating system.
    pub durable: bool,
    /// Whether the database offers TLS, and checks the certificates that clients show.
    pub tls: Option<&'a Certs>,
    /// Whether MariaDB or MySQL keeps a binary log, as one with replicas does.
    pub binary_log: bool,
    /// Whether PostgreSQL runs under libfaketime, so that [`shift_clock`](SqlServer::shift_clock) works.
    pub fake_clock: bool,
}

/// An empty database on loopback, whose administrator has no password.
#[derive(Debug)]
pub struct SqlServer {
    engine: Engine,
    port: u16,
    pooler: Option<Server>,
    server: Server,
}

impl SqlServer {
    /// Starts a database that does not wait for the disk.
    pub fn start(engine: Engine) -> Self {
        Self::start_with(engine, Setup::default())
    }

    /// Starts a database with its default durability, for benchmarks.
    pub fn start_durable(engine: Engine) -> Self {
        let setup = Setup {
            durable: true,
            ..Setup::default()
        };
        Self::start_with(engine, setup)
    }

    /// Starts a database and waits until it answers.
    pub fn start_with(engine: Engine, setup: Setup<'_>) -> Self {
        let port = free_port();
        let (server, pooler) = match engine {
            Engine::Postgres => (postgres::start(port, setup), None),
            Engine::PgBouncer => {
                let inner_port = free_port();
                let server = postgres::start(inner_port, setup);
                (server, Some(postgres::start_pooler(port, inner_port)))
            }
            Engine::MySql => (mysql::start(port, setup), None),
            Engine::Sqlite => (Server::new("sqlite"), None),
        };
        let this = Self {
            engine,
            port,
            pooler,
            server,
        };
        this.wait_until_ready();
        this
    }

    /// Starts an asynchronous standby of this PostgreSQL, from a copy of its files as they are now.
    pub fn start_standby(&self) -> Self {
        let port = free_port();
        Self {
            engine: Engine::Postgres,
            port,
            pooler: None,
            server: postgres::start_standby(port, self.port),
        }
    }

    /// Makes a standby a primary.
    pub async fn promote(&self) {
        // The standby may cancel a query that waits for this, as it replays the last of its log.
        self.execute("SELECT pg_promote(false)::text").await;
        let is_primary = || self.server.log().contains("is ready to accept connections");
        self.server.wait_until(is_primary);
    }

    /// Sets the wall clock of a server with [`Setup::fake_clock`] this far ahead of the machine's.
    pub fn shift_clock(&self, seconds: i64) {
        postgres::shift_clock(&self.server, seconds);
    }

    /// Which database this is.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The administrator's URL, for dlock and sqlx alike. It has no parameters.
    pub fn url(&self) -> String {
        self.url_through(self.port)
    }

    /// As [`url`](Self::url), through another port, such as a proxy's.
    pub fn url_through(&self, port: u16) -> String {
        match self.engine {
            Engine::Postgres | Engine::PgBouncer => postgres::url(port),
            Engine::MySql => format!("mysql://root@127.0.0.1:{port}/dlock"),
            Engine::Sqlite => format!("sqlite://{}/dlock.db", self.server.dir().display()),
        }
    }

    /// Runs statements as the administrator, on a connection of their own.
    pub async fn execute(&self, sql: &str) {
        self.query(sql).await;
    }

    /// As [`execute`](Self::execute), and returns the rows. Every cell must be text or a `BIGINT`.
    pub async fn query(&self, sql: &str) -> Vec<Vec<String>> {
        let mut connection = self.connect().await;
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection);
        let rows = rows.await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        let _ = connection.close().await;
        let cell = |row: &sqlx::any::AnyRow, column: usize| {
            let number = row.try_get(column).map(|number: i64| number.to_string());
            let text = number.or_else(|_| row.try_get(column));
            text.unwrap_or_else(|_| String::from_utf8_lossy(row.get(column)).into_owned())
        };
        rows.iter()
            .map(|row| (0..row.len()).map(|column| cell(row, column)).collect())
            .collect()
    }

    /// The one number that a query returns.
    pub async fn number(&self, sql: &str) -> i64 {
        self.query(sql).await[0][0].parse().expect("a number")
    }

    /// A connection of the administrator's.
    pub async fn connect(&self) -> AnyConnection {
        self.try_connect().await.expect("connect to the database")
    }

    /// Kills the database with no warning. PgBouncer stays up.
    pub fn crash(&self) {
        self.server.kill();
    }

    /// Kills the database if it runs, starts it on the same files, and waits until it has recovered.
    pub fn restart(&self) {
        self.server.restart();
        self.wait_until_ready();
    }

    /// Suspends the database. Its sockets stay open.
    pub fn freeze(&self) {
        self.server.freeze();
    }

    /// Resumes a frozen database.
    pub fn thaw(&self) {
        self.server.thaw();
    }

    /// The database's process, folder and log.
    pub fn process(&self) -> &Server {
        &self.server
    }

    /// PgBouncer's process, if there is one.
    pub fn pooler(&self) -> Option<&Server> {
        self.pooler.as_ref()
    }

    async fn try_connect(&self) -> sqlx::Result<AnyConnection> {
        sqlx::any::install_default_drivers();
        let create = match self.engine {
            Engine::Sqlite => "?mode=rwc",
            _ => "",
        };
        AnyConnection::connect(&(self.url() + create)).await
    }

    fn wait_until_ready(&self) {
        let answers = || {
            block_on(async {
                let mut connection = self.try_connect().await?;
                sqlx::raw_sql("SELECT 1").execute(&mut connection).await?;
                connection.close().await
            })
        };
        match self.engine {
            // The file is made now, since sqlx opens only one that exists.
            Engine::Sqlite => block_on(self.execute("PRAGMA journal_mode = WAL")),
            _ => self.server.wait_until(|| answers().is_ok()),
        }
    }
}
