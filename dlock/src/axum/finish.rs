//! The layer that keeps a hang-up from interrupting locked work.

use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use crate::{Finish, finish};

/// Runs a request to its end once it has been granted any lock, even if its client hangs up.
///
/// A server drops a request's future when the client goes away, but a `COMMIT` that is already on its way
/// still lands. A handler with [`#[distributed_lock]`](crate::distributed_lock) finishes by itself. This
/// layer does the same for guards, for `run`, and for locked functions that borrow.
///
/// ```
/// use axum::{Router, routing::post};
/// use dlock::axum::FinishLayer;
///
/// async fn sell() -> Result<&'static str, dlock::Error> {
///     let _guard = dlock::Mutex::new("stock").lock().await?;
///     // Read, write and commit. A hang-up no longer drops `_guard` halfway.
///     Ok("sold")
/// }
///
/// let app: Router = Router::new().route("/sell", post(sell)).layer(FinishLayer::new());
/// ```
///
/// A request that is still waiting for its first lock is cancelled as usual. One that finishes does so
/// as [`finish`] describes: in a task of its own, without its task-locals, for up to one lease. So put
/// a `TimeoutLayer` outside this layer, where it answers on time and the work still ends properly.
/// A streamed response body is not covered.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct FinishLayer;

impl FinishLayer {
    /// The layer.
    pub fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for FinishLayer {
    type Service = FinishService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        FinishService(inner)
    }
}

/// The service that [`FinishLayer`] makes.
#[derive(Clone, Debug)]
pub struct FinishService<S>(S);

impl<S, R> Service<R> for FinishService<S>
where
    S: Service<R, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Finish<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: R) -> Self::Future {
        finish(self.0.call(request))
    }
}
