//! Starts the two servers, sends the crowd, and prints what was sold.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::StatusCode;
use clap::Parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Child;

use crate::shop::Shop;

const ITEM: &str = "sneakers";
const STOCK: u32 = 100;
const BUYERS: usize = 500;
const AT_ONCE: usize = 10;
/// Every other buyer hangs up after a random time within this.
const PATIENCE_MS: u64 = 40;

/// Sells one stock from two servers, and exits non-zero if the locked sale is wrong.
#[derive(Parser)]
struct Args {
    /// Where the locks live, such as redis://127.0.0.1 [default: a temporary SQLite file]
    url: Option<String>,
    /// Keep the servers up afterwards, for curl
    #[arg(long)]
    serve: bool,
    /// Be one of the servers, on this stock file.
    #[arg(long, hide = true)]
    server: Option<PathBuf>,
}

pub async fn run() -> Result<()> {
    let args = Args::parse();
    if let Some(stock_file) = &args.server {
        return serve(stock_file).await;
    }
    let folder = tempfile::tempdir()?;
    tokio::select! {
        biased;
        // Returning stops the servers and removes the folder.
        interrupt = tokio::signal::ctrl_c() => {
            ensure!(args.serve, "interrupted");
            Ok(interrupt?)
        }
        outcome = demo(&args, folder.path()) => outcome,
    }
}

async fn serve(stock_file: &Path) -> Result<()> {
    dlock_examples::exit_with_parent();
    let app = crate::app(Shop::open(stock_file).await?);
    // Only so that connecting is not timed as part of the sale.
    dlock::Client::global()?.ping().await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

async fn demo(args: &Args, folder: &Path) -> Result<()> {
    let url = dlock_examples::shared_url(args.url.clone(), folder).await?;
    let stock_file = folder.join("stock.db");
    let shop = Shop::open(&stock_file).await?;
    let servers = [
        Server::start(&url, &stock_file).await?,
        Server::start(&url, &stock_file).await?,
    ];

    let store = args.url.as_deref().map(dlock_examples::scheme);
    let store = store.as_deref().unwrap_or("a temporary SQLite file");
    println!("\nFlash sale! {BUYERS} buyers rush two servers for {STOCK} pairs of {ITEM}.");
    println!("Half of them hang up if they have to wait. The locks are in {store}.\n");
    println!("  guarded by             stock   sold   hung up   requests/s");
    sale("a mutex per process", "buy-local", &shop, &servers).await?;
    let sold = sale("#[distributed_lock]", "buy", &shop, &servers).await?;
    ensure!(sold == STOCK, "the locked sale sold {sold} of {STOCK}");
    println!("\nThe handler is in examples/flash_sale/main.rs.");

    if !args.serve {
        println!("To use Redis:     cargo run --example flash_sale -- redis://127.0.0.1");
        println!("To buy with curl: cargo run --example flash_sale -- --serve");
        return Ok(());
    }
    restock(&shop).await?;
    println!("The shop is restocked, and open until Ctrl-C:\n");
    for server in &servers {
        println!("  curl -X POST {}/buy/{ITEM}", server.address);
    }
    std::future::pending().await
}

async fn restock(shop: &Shop) -> Result<()> {
    let restocked = shop.set_stock(ITEM, STOCK).await;
    restocked.map_err(|(_, reason)| anyhow!(reason))
}

/// Sends the crowd to `route`, prints a row of the table, and returns how many units were sold.
async fn sale(name: &str, route: &str, shop: &Shop, servers: &[Server; 2]) -> Result<u32> {
    let http = &reqwest::Client::builder().no_proxy().build()?;
    let buy = |buyer: usize| {
        let mut request = http.post(format!("{}/{route}/{ITEM}", servers[buyer % 2].address));
        if buyer % 4 < 2 {
            request = request.timeout(Duration::from_millis(fastrand::u64(1..=PATIENCE_MS)));
        }
        hangs_up(request)
    };

    restock(shop).await?;
    let start = Instant::now();
    let crowd = stream::iter(0..BUYERS).map(buy).buffer_unordered(AT_ONCE);
    let buyers: Vec<bool> = crowd.try_collect().await?;
    let rate = BUYERS as f64 / start.elapsed().as_secs_f64();
    let hung_up = buyers.into_iter().filter(|&hung_up| hung_up).count();

    // The shop's own books, since a buyer who has hung up may still have bought.
    let sold = shop.take_sales().await?;
    let verdict = match sold.cmp(&STOCK) {
        Ordering::Greater => format!("✗ oversold by {}", sold - STOCK),
        Ordering::Equal => "✓ sold out exactly".into(),
        Ordering::Less => format!("✗ {} left unsold", STOCK - sold),
    };
    println!("  {name:<22} {STOCK:>5} {sold:>6} {hung_up:>9} {rate:>12.0}   {verdict}");
    Ok(sold)
}

/// Sends one buyer's request, and returns whether the buyer gave up on it.
async fn hangs_up(request: reqwest::RequestBuilder) -> Result<bool> {
    let reply = async {
        let reply = request.send().await?;
        reqwest::Result::Ok((reply.status(), reply.text().await?))
    };
    match reply.await {
        Ok((StatusCode::OK | StatusCode::GONE, _)) => Ok(false),
        Ok((status, text)) => bail!("a server answered {status}: {text}"),
        Err(error) if error.is_timeout() => Ok(true),
        Err(error) => Err(error.into()),
    }
}

/// A server process, which ends when this is dropped or this process dies.
struct Server {
    address: String,
    _process: Child,
}

impl Server {
    async fn start(url: &str, stock_file: &Path) -> Result<Self> {
        let mut process = dlock_examples::child(url)?
            .arg("--server")
            .arg(stock_file)
            .spawn()?;
        let output = process.stdout.take().expect("piped");
        let address = BufReader::new(output).lines().next_line().await?;
        Ok(Self {
            address: address.context("a server failed to start")?,
            _process: process,
        })
    }
}
