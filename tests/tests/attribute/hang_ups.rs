//! Buyers hang up on a shop whose locks are in Redis and whose stock is in PostgreSQL.
//!
//! A longer run, which also prints sales a second with and without hang-ups:
//!
//! ```text
//! DLOCK_HANG_UP_REQUESTS=10000 cargo test --workspace --test attribute hang_ups -- --ignored --nocapture --test-threads=1
//! ```

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::extract::{Path, State};
use axum::{Router, routing::post};
use dlock::axum::FinishLayer;
use dlock::sql::Error;
use dlock::{Client, distributed_lock};
use dlock_tests::servers::redis::RedisServer;
use dlock_tests::servers::sql::{Engine, SqlServer};
use futures_util::future::join_all;
use sqlx::{PgPool, query, query_as, query_scalar};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

const ITEMS: usize = 100;
/// A run goes on until this many buyers have hung up in the middle of their sale, or it would prove nothing.
const MID_SALE_HANG_UPS: u32 = 10;
const PATIENCE: Duration = Duration::from_secs(90);

/// The trigger makes a commit take as long as one that waits for a disk.
const SCHEMA: &str = "
    CREATE TABLE stock (item INT PRIMARY KEY, count BIGINT NOT NULL);
    CREATE TABLE sales (item INT NOT NULL);
    INSERT INTO stock SELECT item, 0 FROM generate_series(0, 99) item;
    CREATE FUNCTION flush() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(0.003); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER flush AFTER INSERT ON sales INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION flush()";

/// One server's state.
#[derive(Clone)]
struct Shop {
    locks: Client,
    pool: PgPool,
    /// For each buyer, whether a sale to it has started and not ended.
    selling: Arc<[AtomicBool; ITEMS]>,
}

/// An item, and who buys it.
type Order = (i32, usize);

impl Shop {
    async fn sell(&self, (item, buyer): Order) -> Result<(), Error> {
        self.selling[buyer].store(true, SeqCst);
        let mut transaction = self.pool.begin().await?;
        let read = query_scalar("SELECT count FROM stock WHERE item = $1").bind(item);
        let count: i64 = read.fetch_one(&mut *transaction).await?;
        let write = query("UPDATE stock SET count = $1 WHERE item = $2");
        write
            .bind(count - 1)
            .bind(item)
            .execute(&mut *transaction)
            .await?;
        let record = query("INSERT INTO sales VALUES ($1)").bind(item);
        record.execute(&mut *transaction).await?;
        transaction.commit().await?;
        self.selling[buyer].store(false, SeqCst);
        Ok(())
    }
}

#[distributed_lock(key = "stock:<order.0>", client = shop.locks)]
async fn handler(State(shop): State<Shop>, Path(order): Path<Order>) -> Result<(), Error> {
    shop.sell(order).await
}

async fn borrowing(State(shop): State<Shop>, Path(order): Path<Order>) -> Result<(), Error> {
    #[distributed_lock(key = "stock:<order.0>", client = shop.locks)]
    async fn sell(shop: &Shop, order: Order) -> Result<(), Error> {
        shop.sell(order).await
    }
    sell(&shop, order).await
}

async fn guard(State(shop): State<Shop>, Path(order): Path<Order>) -> Result<(), Error> {
    let _guard = shop
        .locks
        .mutex(format!("stock:{}", order.0))
        .lock()
        .await?;
    shop.sell(order).await
}

#[distributed_lock(key = "stock:<order.0>", client = shop.locks, on_cancel = "release")]
async fn releasing(State(shop): State<Shop>, Path(order): Path<Order>) -> Result<(), Error> {
    shop.sell(order).await
}

/// Two servers, each with a lock client of its own.
struct Fleet {
    addresses: Vec<SocketAddr>,
    pool: PgPool,
    selling: Arc<[AtomicBool; ITEMS]>,
    _stores: (RedisServer, SqlServer),
}

/// Each buyer sends its requests one after another, and always for the same item.
#[derive(Clone, Copy)]
struct Crowd {
    route: &'static str,
    buyers: usize,
    items: usize,
    /// Whether every other request is given up after 1 to 12 ms.
    hangs_up: bool,
}

impl Crowd {
    /// Two buyers compete for each item, so that the locks are what limits the sales.
    fn competing(route: &'static str) -> Self {
        Self {
            route,
            buyers: 8,
            items: 4,
            hangs_up: true,
        }
    }
}

impl Fleet {
    async fn start() -> Self {
        let (redis, postgres) = (RedisServer::start(), SqlServer::start(Engine::Postgres));
        postgres.execute(SCHEMA).await;
        let pool = PgPool::connect(&postgres.url()).await.unwrap();
        let selling = Arc::new([const { AtomicBool::new(false) }; ITEMS]);
        let mut addresses = Vec::new();
        for _ in 0..2 {
            let locks = Client::connect(redis.url()).await.unwrap();
            // A new Redis grants nothing at first, which is not to be timed.
            drop(locks.mutex("first").lock().await.unwrap());
            let app = Router::new()
                .route("/handler/{item}/{buyer}", post(handler))
                .route("/borrowing/{item}/{buyer}", post(borrowing))
                .route(
                    "/guard/{item}/{buyer}",
                    post(guard).layer(FinishLayer::new()),
                )
                .route("/releasing/{item}/{buyer}", post(releasing))
                .with_state(Shop {
                    locks,
                    pool: pool.clone(),
                    selling: selling.clone(),
                });
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            addresses.push(listener.local_addr().unwrap());
            tokio::spawn(axum::serve(listener, app).into_future());
        }
        Self {
            addresses,
            pool,
            selling,
            _stores: (redis, postgres),
        }
    }

    /// Sends the crowd, and returns how many sales so far are missing from the stock.
    async fn lost_updates(&self, crowd: Crowd) -> i64 {
        let wanted = std::env::var("DLOCK_HANG_UP_REQUESTS").map_or(200, |n| n.parse().unwrap());
        let (sent, mid_sale) = (AtomicU32::new(0), AtomicU32::new(0));
        let (sales_before, _) = self.books().await;
        let start = Instant::now();
        let proves_nothing = || crowd.hangs_up && mid_sale.load(SeqCst) < MID_SALE_HANG_UPS;
        let buy = async |buyer: usize| {
            let mut random = fastrand::Rng::with_seed(buyer as u64);
            let path = format!("/{}/{}/{buyer}", crowd.route, buyer % crowd.items);
            // Arriving together, they would all hang up while they wait for the pool.
            sleep(Duration::from_millis(20) * (buyer / 8 * 8) as u32).await;
            while sent.load(SeqCst) < wanted || proves_nothing() && start.elapsed() < PATIENCE {
                sent.fetch_add(2, SeqCst);
                let limit = crowd
                    .hangs_up
                    .then(|| Duration::from_millis(random.u64(1..=12)));
                if !post_to(self.addresses[random.usize(..2)], &path, limit).await {
                    mid_sale.fetch_add(self.selling[buyer].load(SeqCst).into(), SeqCst);
                }
                post_to(self.addresses[random.usize(..2)], &path, None).await;
            }
        };
        join_all((0..crowd.buyers).map(buy)).await;

        let seconds = start.elapsed().as_secs_f64();
        let (sales, taken_from_stock) = self.books().await;
        println!(
            "{}: {sent:?} requests, {mid_sale:?} hung up mid-sale, {:.0} sales a second, {} lost",
            crowd.route,
            (sales - sales_before) as f64 / seconds,
            sales - taken_from_stock,
        );
        assert!(!proves_nothing(), "too few buyers hung up mid-sale");
        assert!(sales - sales_before >= i64::from(sent.into_inner() / 2));
        sales - taken_from_stock
    }

    /// The number of sales, and how far the stock has fallen, at one instant.
    async fn books(&self) -> (i64, i64) {
        let books = "SELECT (SELECT count(*) FROM sales), (SELECT -sum(count)::BIGINT FROM stock)";
        query_as(books).fetch_one(&self.pool).await.unwrap()
    }
}

/// Returns whether the reply came within `limit`. If not, it closes the connection.
async fn post_to(server: SocketAddr, path: &str, limit: Option<Duration>) -> bool {
    let mut connection = TcpStream::connect(server).await.unwrap();
    let request = format!("POST {path} HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n");
    connection.write_all(request.as_bytes()).await.unwrap();
    let mut reply = Vec::new();
    let read = timeout(
        limit.unwrap_or(Duration::MAX),
        connection.read_to_end(&mut reply),
    );
    let answered = read.await.map(Result::unwrap).is_ok();
    assert!(
        !answered || reply.starts_with(b"HTTP/1.1 200"),
        "{}",
        reply.escape_ascii()
    );
    answered
}

async fn loses_nothing(crowd: Crowd) {
    let fleet = Fleet::start().await;
    assert_eq!(
        fleet
            .lost_updates(Crowd {
                hangs_up: false,
                ..crowd
            })
            .await,
        0
    );
    assert_eq!(fleet.lost_updates(crowd).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgres"]
async fn the_attribute_on_a_handler_loses_nothing() {
    loses_nothing(Crowd::competing("handler")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgres"]
async fn a_bare_guard_under_the_layer_loses_nothing() {
    loses_nothing(Crowd::competing("guard")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgres"]
async fn the_attribute_on_a_function_that_borrows_loses_nothing() {
    // Each hang-up keeps its item from sale for 3 s. With an item for each buyer, those delays overlap.
    let crowd = Crowd {
        buyers: ITEMS,
        items: ITEMS,
        ..Crowd::competing("borrowing")
    };
    assert_eq!(Fleet::start().await.lost_updates(crowd).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgres"]
async fn releasing_at_once_loses_updates() {
    let fleet = Fleet::start().await;
    let start = Instant::now();
    while fleet.lost_updates(Crowd::competing("releasing")).await == 0 {
        assert!(start.elapsed() < PATIENCE, "the hang-ups did no harm");
    }
}
