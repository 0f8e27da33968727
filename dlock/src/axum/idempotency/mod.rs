//! The layer that answers a repeated request with the first one's response.
//!
//! Each request with an `Idempotency-Key` is a [`Once`], whose body is the handler and whose value is the
//! response. Waiting, crashes and expiry are all left to that.

mod body;
mod request;
mod response;

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower_layer::Layer;
use tower_service::Service;

use self::request::Refusal;
use self::response::StoredResponse;
use crate::{Client, Error, Once, finish};

const DEFAULT_KEEP: Duration = Duration::from_secs(24 * 60 * 60);
/// The same as axum's own limit.
const DEFAULT_MAX_REQUEST_BYTES: usize = 2 * 1024 * 1024;

type NameCaller = dyn Fn(&Parts) -> Result<Vec<u8>, Box<Response>> + Send + Sync;

/// Runs a request with an `Idempotency-Key` header once, and gives its retries the same response.
///
/// ```
/// use axum::http::{StatusCode, request::Parts};
/// use axum::{Router, routing::post};
/// use dlock::axum::IdempotencyLayer;
///
/// /// What your authentication layer has found out.
/// #[derive(Clone)]
/// struct User(String);
///
/// let idempotency = IdempotencyLayer::new(|request: &Parts| {
///     let user = request.extensions.get::<User>();
///     user.map(|user| user.0.clone()).ok_or(StatusCode::UNAUTHORIZED)
/// });
/// let app: Router = Router::new().route("/pay", post(async || "paid")).layer(idempotency);
/// ```
///
/// | Request | Response |
/// |---|---|
/// | The first with its key | The handler's, which runs to its end even if the client hangs up |
/// | A retry | The first one's status, headers and body, with `Idempotent-Replayed: true` and without `Set-Cookie` |
/// | A duplicate while the first is running | The same, once that has ended, or 409 if the [wait](Self::wait) ends first |
/// | A retry after a 5xx, 408, 409, 425 or 429 | The handler's: those are not kept |
/// | The same key with another method, path, query, content type or body | 422 |
/// | A malformed key | 400 |
/// | A body over [the limit](Self::max_request_bytes) | 413 |
/// | A retry of a request whose response body was over 128 KiB | 500, and the handler does not run again |
/// | No key, or a safe method such as `GET` | The handler's, as without this layer |
///
/// Both bodies are read into memory, without their trailers, so the layer does not suit streams.
#[derive(Clone)]
#[must_use = "a layer does nothing until it is added to a router"]
pub struct IdempotencyLayer {
    name_caller: Arc<NameCaller>,
    keep: Duration,
    wait: Option<Duration>,
    lease: Option<Duration>,
    client: Option<Client>,
    requires_key: bool,
    max_request_bytes: usize,
}

impl IdempotencyLayer {
    /// A layer that asks `name_caller` who has sent a request, or for the response that refuses it.
    ///
    /// Each caller has keys of its own, so that one never gets another's response. A replay does not reach
    /// the handler or its extractors, so the name must come from credentials that have been checked. Only
    /// its hash is stored.
    pub fn new<N, R>(name_caller: impl Fn(&Parts) -> Result<N, R> + Send + Sync + 'static) -> Self
    where
        N: Into<Vec<u8>>,
        R: IntoResponse,
    {
        Self {
            name_caller: Arc::new(move |request| match name_caller(request) {
                Ok(name) => Ok(name.into()),
                Err(refusal) => Err(refusal.into_response().into()),
            }),
            keep: DEFAULT_KEEP,
            wait: None,
            lease: None,
            client: None,
            requires_key: false,
            max_request_bytes: DEFAULT_MAX_REQUEST_BYTES,
        }
    }

    /// How long a response is kept: 24 hours by default, and at most 366 days.
    pub fn keep(mut self, keep: Duration) -> Self {
        self.keep = keep;
        self
    }

    /// How long a duplicate waits for the first request to end. It is 30 s by default.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// How long a key stays taken after its server has died, and how long a handler may run on after a
    /// hang-up. It is 30 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = Some(lease);
        self
    }

    /// Uses this client instead of the global one.
    pub fn client(mut self, client: &Client) -> Self {
        self.client = Some(client.clone());
        self
    }

    /// Answers 400 to a request that has no key, unless its method is safe.
    pub fn require_key(mut self) -> Self {
        self.requires_key = true;
        self
    }

    /// The largest body of a request that has a key. It is 2 MiB by default.
    pub fn max_request_bytes(mut self, max_request_bytes: usize) -> Self {
        self.max_request_bytes = max_request_bytes;
        self
    }

    async fn respond<F>(
        &self,
        request: Request,
        handler: impl FnOnce(Request) -> F + Send + 'static,
    ) -> Response
    where
        F: Future<Output = Response> + Send + 'static,
    {
        if request.method().is_safe() {
            return handler(request).await;
        }
        let key = match request::idempotency_key(request.headers()) {
            Ok(Some(key)) => key,
            Ok(None) if self.requires_key => return Refusal::MissingKey.into_response(),
            Ok(None) => return handler(request).await,
            Err(refusal) => return refusal.into_response(),
        };
        let (parts, body) = request.into_parts();
        let caller = match (self.name_caller)(&parts) {
            Ok(caller) => caller,
            Err(refusal) => return *refusal,
        };
        let body = match request::read_body(body, self.max_request_bytes).await {
            Ok(body) => body,
            Err(refusal) => return refusal.into_response(),
        };
        let once = self.once(request::store_key(&caller, &key));
        let once = once.fingerprint(request::fingerprint(&parts, &body));
        let request = Request::from_parts(parts, body.into());
        finish(run_or_replay(once, || handler(request))).await
    }

    fn once(&self, key: String) -> Once {
        let mut once = Once::new(key).label("idempotency").keep(self.keep);
        if let Some(wait) = self.wait {
            once = once.wait(wait);
        }
        if let Some(lease) = self.lease {
            once = once.lease(lease);
        }
        if let Some(client) = &self.client {
            once = once.client(client);
        }
        once
    }
}

/// Why no response was stored.
enum NotStored {
    Retryable(Box<Response>),
    Lock(Error),
}

impl From<Error> for NotStored {
    fn from(error: Error) -> Self {
        Self::Lock(error)
    }
}

async fn run_or_replay<F: Future<Output = Response>>(
    once: Once,
    handler: impl FnOnce() -> F,
) -> Response {
    // The request that runs gets the handler's own response, with its cookies and extensions.
    let mut own = None;
    let stored = once.run(async |_guard| {
        let response = handler().await;
        // These ask for a retry. A handler that finds its own lock busy answers 409.
        let status = response.status();
        if status.is_server_error() || matches!(status.as_u16(), 408 | 409 | 425 | 429) {
            return Err(NotStored::Retryable(response.into()));
        }
        let (response, stored) = StoredResponse::copy(response).await;
        own = Some(response);
        Ok(stored)
    });
    match (stored.await, own) {
        (Ok(_) | Err(NotStored::Lock(Error::ResultNotKept { .. })), Some(own)) => own,
        (Ok(stored), None) => stored.into_response(),
        (Err(NotStored::Retryable(response)), _) => *response,
        (Err(NotStored::Lock(error)), _) => error.into_response(),
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("keep", &self.keep)
            .field("requires_key", &self.requires_key)
            .finish_non_exhaustive()
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = IdempotencyService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        let layer = self.clone();
        IdempotencyService { layer, inner }
    }
}

/// The service that [`IdempotencyLayer`] makes.
#[derive(Clone, Debug)]
pub struct IdempotencyService<S> {
    layer: IdempotencyLayer,
    inner: S,
}

impl<S> Service<Request> for IdempotencyService<S>
where
    S: Service<Request, Error = Infallible> + Clone + Send + 'static,
    S::Response: IntoResponse,
    S::Future: Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        // The service that is ready goes with the request, and a clone of it stays.
        let clone = self.clone();
        let Self { layer, mut inner } = std::mem::replace(self, clone);
        let handler = move |request| inner.call(request).map(IntoResponse::into_response);
        Box::pin(async move { Ok(layer.respond(request, handler).await) })
    }
}
