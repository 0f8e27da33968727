//! An impatient customer presses "Pay" six times, and is charged once.
//!
//!     cargo run --example duplicate_submit [URL]

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::ensure;
use axum::{Router, extract::Path, http::StatusCode, routing::post};
use dlock::distributed_lock;
use futures_util::future::try_join_all;
use tokio::net::TcpListener;

static CHARGES: AtomicU32 = AtomicU32::new(0);

/// `min_hold` keeps the key taken after the handler returns, so a repeat gets 409 Conflict.
#[distributed_lock(key = "pay:<order>", min_hold = "1m")]
async fn pay(Path(order): Path<u32>) -> Result<String, StatusCode> {
    CHARGES.fetch_add(1, Ordering::SeqCst);
    Ok(format!("order {order} is paid"))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    dlock::init(&dlock_examples::url()).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let order = format!(
        "http://{}/pay/{}",
        listener.local_addr()?,
        fastrand::u32(..)
    );
    let app = Router::new().route("/pay/{order}", post(pay));
    tokio::spawn(axum::serve(listener, app).into_future());

    let browser = reqwest::Client::builder().no_proxy().build()?;
    let press = || async { anyhow::Ok(browser.post(&order).send().await?.status()) };
    let mut replies = try_join_all((0..5).map(|_| press())).await?;
    println!("Five presses at once:     {replies:?}");
    replies.push(press().await?);
    println!("One more, once it's done: [{}]", replies[5].as_u16());

    let charges = CHARGES.load(Ordering::SeqCst);
    let refused = replies.iter().filter(|reply| reply.as_u16() == 409).count();
    println!("Charges:                  {charges}");
    ensure!(
        (charges, refused) == (1, 5),
        "one press should pay, and five be refused"
    );
    Ok(())
}
