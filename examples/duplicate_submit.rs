//! An impatient customer presses "Pay" again and again, is charged once, and always gets the receipt.
//!
//!     cargo run --example duplicate_submit [URL]

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use anyhow::ensure;
use axum::http::{StatusCode, request::Parts};
use axum::{Router, routing::post};
use dlock::axum::IdempotencyLayer;
use futures_util::future::try_join_all;
use tokio::net::TcpListener;

static BANK_IS_DOWN: AtomicBool = AtomicBool::new(true);
static CHARGES: AtomicU32 = AtomicU32::new(0);

/// An ordinary handler, which knows nothing of duplicates.
async fn pay(cents: String) -> Result<String, (StatusCode, &'static str)> {
    if BANK_IS_DOWN.load(SeqCst) {
        return Err((StatusCode::BAD_GATEWAY, "the bank is down"));
    }
    tokio::time::sleep(Duration::from_millis(100)).await; // Charge the card.
    let receipt = CHARGES.fetch_add(1, SeqCst) + 1;
    Ok(format!("receipt {receipt}, for {cents} cents"))
}

/// Each customer has keys of their own. A real service would check the token first.
fn customer(request: &Parts) -> Result<Vec<u8>, StatusCode> {
    let token = request.headers.get("authorization");
    Ok(token.ok_or(StatusCode::UNAUTHORIZED)?.as_bytes().into())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    dlock::init(&dlock_examples::url()).await?;
    let app = Router::new()
        .route("/pay", post(pay))
        .layer(IdempotencyLayer::new(customer));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/pay", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    // The checkout page makes up one key, and sends it with every press.
    let key = format!("\"{:x}\"", fastrand::u128(..));
    let browser = reqwest::Client::builder().no_proxy().build()?;
    let press = async |when: &str, cents: &'static str| {
        let request = browser.post(&url).header("idempotency-key", &key);
        let reply = request.bearer_auth("ada").body(cents).send().await?;
        let (status, text) = (reply.status().as_u16(), reply.text().await?);
        println!("{when:<24} {status} {text}");
        anyhow::Ok((status, text))
    };

    let (failed, _) = press("While the bank is down:", "500").await?;
    BANK_IS_DOWN.store(false, SeqCst);
    let mut replies = try_join_all((0..3).map(|_| press("Three presses at once:", "500"))).await?;
    replies.push(press("One more, afterwards:", "500").await?);
    let (changed, _) = press("With another amount:", "900").await?;

    let charges = CHARGES.load(SeqCst);
    println!("Charges: {charges}");
    ensure!(
        (failed, changed, charges) == (502, 422, 1),
        "one press should pay"
    );
    let receipt = (200, "receipt 1, for 500 cents".to_owned());
    ensure!(
        replies.iter().all(|reply| *reply == receipt),
        "the receipts differ"
    );
    Ok(())
}
