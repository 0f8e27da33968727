//! With `#[tracing::instrument]`, in both orders.

use async_trait::async_trait;
use dlock::{Error, distributed_lock};
use tracing::{Span, instrument};

use crate::{assert_held, rival};

struct NotDebug;

/// The current span's name and fields.
async fn span_under(key: &str) -> Result<String, Error> {
    assert_held(key).await;
    let span = Span::current().metadata().expect("a current span");
    Ok(format!("{} {}", span.name(), span.fields()))
}

#[instrument(err)]
#[distributed_lock(key = "stack:<id>")]
async fn span_first((id,): (u8,), _: NotDebug) -> Result<String, Error> {
    span_under("stack:1").await
}

#[distributed_lock(key = "stack:<id>")]
#[instrument(err)]
async fn lock_first((id,): (u8,), _: NotDebug) -> Result<String, Error> {
    span_under("stack:2").await
}

#[async_trait]
trait Stacked {
    async fn span_first(&self, id: (u8,)) -> Result<String, Error>;
    async fn lock_first(&self, id: (u8,)) -> Result<String, Error>;
}

#[async_trait]
impl Stacked for u8 {
    #[instrument(skip_all, err)]
    #[distributed_lock(key = "stack:<self>:<id>")]
    async fn span_first(&self, (id,): (u8,)) -> Result<String, Error> {
        span_under("stack:9:3").await
    }

    #[distributed_lock(key = "stack:<self>:<id>")]
    #[instrument(skip_all, err)]
    async fn lock_first(&self, (id,): (u8,)) -> Result<String, Error> {
        span_under("stack:9:4").await
    }
}

#[tokio::test]
async fn the_body_has_both_its_lock_and_its_span() {
    let subscriber = tracing_subscriber::fmt().with_test_writer().finish();
    let _subscriber = tracing::subscriber::set_default(subscriber);
    rival().await;
    assert_eq!(span_first((1,), NotDebug).await.unwrap(), "span_first {id}");
    assert_eq!(lock_first((2,), NotDebug).await.unwrap(), "lock_first {id}");
    assert_eq!(9.span_first((3,)).await.unwrap(), "span_first {}");
    assert_eq!(9.lock_first((4,)).await.unwrap(), "lock_first {}");
}
