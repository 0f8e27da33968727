//! What the scenarios share.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use dlock::{Client, Error};
use dlock_tests::servers::sql::{Engine, SqlServer};

/// The bound on anything that should happen soon, on a machine that may be loaded.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A server for all the tests that are running, which must not disturb each other.
pub fn shared_server(engine: Engine) -> Arc<SqlServer> {
    static SERVERS: [Mutex<Weak<SqlServer>>; 4] = [const { Mutex::new(Weak::new()) }; 4];
    if engine == Engine::Sqlite {
        return Arc::new(SqlServer::start(engine));
    }
    let slot = SERVERS[engine as usize].lock();
    let mut slot = slot.unwrap_or_else(PoisonError::into_inner);
    slot.upgrade().unwrap_or_else(|| {
        let server = Arc::new(SqlServer::start(engine));
        *slot = Arc::downgrade(&server);
        server
    })
}

/// A lock table that one test has to itself. It does not exist until a client uses it.
pub struct Table {
    pub server: Arc<SqlServer>,
    pub name: String,
    /// Short unless the test is about it, since each new table starts with a grace period.
    pub grace: Duration,
}

impl Table {
    pub fn new(engine: Engine) -> Self {
        Self::on(shared_server(engine))
    }

    pub fn on(server: Arc<SqlServer>) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self {
            server,
            name: format!("locks_{}", COUNT.fetch_add(1, Ordering::Relaxed)),
            grace: Duration::from_millis(400),
        }
    }

    pub fn with_default_grace(self) -> Self {
        let grace = dlock::backend::DEFAULT_GRACE;
        Self { grace, ..self }
    }

    pub fn url(&self) -> String {
        self.url_through(self.server.port())
    }

    pub fn url_through(&self, port: u16) -> String {
        let (url, grace) = (self.server.url_through(port), self.grace.as_millis());
        format!("{url}?table={}&grace={grace}ms", self.name)
    }

    pub async fn client(&self) -> Client {
        connect(&self.url()).await
    }

    /// The literal for a row's name.
    pub fn bytes(&self, name: &str) -> String {
        let hex: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
        match self.server.engine() {
            Engine::Postgres | Engine::PgBouncer => format!("decode('{hex}', 'hex')"),
            Engine::MySql | Engine::Sqlite => format!("X'{hex}'"),
        }
    }

    pub async fn insert(&self, name: &str, expires_at: i64, fence: i64, journal: &str) {
        let (table, name) = (&self.name, self.bytes(name));
        let row = format!("{name}, 1, {expires_at}, {fence}, '{journal}'");
        let insert = format!("INSERT INTO {table} VALUES ({row})");
        self.server.execute(&insert).await;
    }

    /// One column of a row, if there is such a row.
    pub async fn cell(&self, name: &str, column: &str) -> Option<String> {
        let (table, name) = (&self.name, self.bytes(name));
        let select = format!("SELECT {column} FROM {table} WHERE name = {name}");
        self.server.query(&select).await.concat().pop()
    }

    /// Makes a sweep due, and runs a short-lived client, which sweeps as it closes.
    pub async fn sweep(&self) {
        let client = connect(&format!("{}&prefix=sweeper:", self.url())).await;
        let (table, floor) = (&self.name, self.bytes(""));
        let due = format!("UPDATE {table} SET expires_at = 0 WHERE name = {floor}");
        self.server.execute(&due).await;
        drop(client.mutex("key").lock().await.unwrap());
        client.close().await;
    }
}

pub async fn connect(url: &str) -> Client {
    let builder = Client::builder(url).wait(PATIENCE);
    builder.connect().await.unwrap()
}

pub async fn until(mut is_done: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !is_done().await {
        assert!(start.elapsed() < PATIENCE, "the condition was never met");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The codes of the weaknesses that `check` finds.
pub async fn weaknesses(client: &Client) -> Vec<&'static str> {
    let findings = client.check().await.unwrap().into_iter();
    let weaknesses = findings.filter(|finding| finding.is_weakness);
    weaknesses.map(|finding| finding.code).collect()
}

/// Locks for long enough that the client has changed to its prepared statements.
pub async fn warm_up(client: &Client) {
    drop(client.mutex("warm").lock().await.unwrap());
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(500) {
        let guard = client.mutex("warm").lock().await.unwrap();
        guard.unlock().await.unwrap();
    }
}

/// The message of the configuration error that connecting gives.
pub async fn refusal(url: &str) -> String {
    match Client::connect(url).await {
        Err(Error::Config { message, .. }) => message,
        other => panic!("{url} gave {other:?}"),
    }
}
