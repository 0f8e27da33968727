//! Two servers sell one stock to a crowd. A mutex in each oversells; one attribute does not.
//!
//!     cargo run --example flash_sale -- [URL] [--serve]

mod launcher;
mod shop;

use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Router, http::StatusCode, routing::post};
use dlock::distributed_lock;
use shop::{Refusal, Shop};

/// One buyer of each item at a time, across every server. A sale that has begun is finished, even if
/// its buyer hangs up.
#[distributed_lock(key = "stock:<item>")]
async fn buy(State(shop): State<Shop>, Path(item): Path<String>) -> Result<String, Refusal> {
    sell(&shop, &item).await
}

/// One buyer at a time in this process, which the other server knows nothing about.
async fn buy_local(State(shop): State<Shop>, Path(item): Path<String>) -> Result<String, Refusal> {
    static TILL: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = TILL.lock().await;
    sell(&shop, &item).await
}

/// Reads, then writes. Two of these at once sell the same unit twice, and so does one that stops halfway.
async fn sell(shop: &Shop, item: &str) -> Result<String, Refusal> {
    let stock = shop.stock(item).await?;
    if stock == 0 {
        return Err((StatusCode::GONE, "sold out\n".into()));
    }
    shop.record_sale(item).await?;
    tokio::time::sleep(Duration::from_millis(2)).await; // Charge the card.
    shop.set_stock(item, stock - 1).await?;
    Ok(format!("yours! {} left\n", stock - 1))
}

/// Each server finds its locks through `DLOCK_URL`, so there is nothing to set up.
fn app(shop: Shop) -> Router {
    Router::new()
        .route("/buy/{item}", post(buy))
        .route("/buy-local/{item}", post(buy_local))
        .with_state(shop)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    launcher::run().await
}
