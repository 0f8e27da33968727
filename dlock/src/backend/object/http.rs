//! The HTTP client under `object_store`. Its own would need a process-wide TLS provider, and hides the
//! status and the dates of a reply.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientOptions, Extensions};
use rustls::ClientConfig;

use crate::backend::{REQUEST_TIMEOUT, async_trait};
use crate::locked;

/// A request that is given up after so long may have been sent on a dead connection.
const SUSPECT: Duration = Duration::from_secs(1);

/// The mean pause after a 429. Google and Cloudflare send one for a second write to an object in a second.
const THROTTLED: Duration = Duration::from_millis(400);

/// Travels with a request to the bucket, and collects the reply. A request for credentials has none.
#[derive(Clone, Default)]
pub struct Exchange(Arc<(AtomicBool, OnceLock<Reply>)>);

pub struct Reply {
    pub status: u16,
    /// The service's name for an error, such as `NoSuchBucket`, or nothing.
    pub code: String,
    pub date: Option<SystemTime>,
    pub last_modified: Option<SystemTime>,
}

impl Exchange {
    pub fn extensions(&self) -> Extensions {
        let mut extensions = Extensions::new();
        extensions.insert(self.clone());
        extensions
    }

    pub fn was_sent(&self) -> bool {
        self.0.0.load(Relaxed)
    }

    pub fn reply(&self) -> Option<&Reply> {
        self.0.1.get()
    }
}

#[derive(Clone, Debug)]
pub struct Transport {
    tls: Arc<ClientConfig>,
    pool: Arc<Mutex<Option<Arc<reqwest::Client>>>>,
}

/// Retires a pool whose request goes unanswered, since each of its other connections may cost a time-out too.
struct Pending<'a> {
    transport: &'a Transport,
    pool: Arc<reqwest::Client>,
    unanswered_since: Option<Instant>,
}

impl Transport {
    pub fn new(tls: Arc<ClientConfig>) -> Self {
        let pool = Arc::default();
        Self { tls, pool }
    }

    fn pool(&self) -> Result<Arc<reqwest::Client>, HttpError> {
        let mut pool = locked(&self.pool);
        if let Some(pool) = &*pool {
            return Ok(pool.clone());
        }
        // Compression would change ETags, and a redirect would be followed with a stale signature.
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(ClientConfig::clone(&self.tls))
            .user_agent(concat!("dlock/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(REQUEST_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        let client = builder.no_gzip().no_brotli().no_zstd().no_deflate().build();
        let client = client.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
        Ok(pool.insert(Arc::new(client)).clone())
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut pending = Pending {
            transport: self,
            pool: self.pool()?,
            unanswered_since: Some(Instant::now()),
        };
        let response = HttpService::call(&*pending.pool, request).await?;
        pending.unanswered_since = None;
        // MinIO closes the connection after a failed condition, and does not say that it will.
        let is_minio = (response.headers().get("server")).is_some_and(|name| name == "MinIO");
        if response.status() == 412 && is_minio {
            pending.retire_pool();
        }
        Ok(response)
    }

    /// Repeats a request whose connection turns out to be closed.
    async fn send_twice(&self, request: &HttpRequest) -> Result<HttpResponse, HttpError> {
        use HttpErrorKind::{Interrupted, Request};
        match self.send(request.clone()).await {
            Err(error) if matches!(error.kind(), Request | Interrupted) => {
                let response = self.send(request.clone()).await?;
                // A write may be failing because it was applied the first time.
                let is_certain = request.method().is_safe() || response.status().is_success();
                is_certain.then_some(response).ok_or(error)
            }
            result => result,
        }
    }
}

impl Pending<'_> {
    fn retire_pool(&self) {
        locked(&self.transport.pool).take_if(|pool| Arc::ptr_eq(pool, &self.pool));
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if (self.unanswered_since).is_some_and(|since| since.elapsed() > SUSPECT) {
            self.retire_pool();
        }
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Some(exchange) = request.extensions().get::<Exchange>() else {
            return self.send(request).await;
        };
        exchange.0.0.store(true, Relaxed);
        // A throttled request was not applied, so it can be repeated unseen. The caller bounds this.
        let (head, mut body) = loop {
            match self.send_twice(&request).await? {
                response if response.status() != 429 => break response.into_parts(),
                _ => tokio::time::sleep(THROTTLED.mul_f64(0.5 + fastrand::f64())).await,
            }
        };
        let mut code = String::new();
        if !head.status.is_success() {
            let bytes = body.bytes().await?;
            code = error_code(&String::from_utf8_lossy(&bytes)).unwrap_or_default();
            body = bytes.into();
        }
        let time = |name| httpdate::parse_http_date(head.headers.get(name)?.to_str().ok()?).ok();
        let _ = exchange.0.1.set(Reply {
            status: head.status.as_u16(),
            code,
            date: time("date"),
            last_modified: time("last-modified"),
        });
        Ok(HttpResponse::from_parts(head, body))
    }
}

/// All three services put it in the same element.
fn error_code(body: &str) -> Option<String> {
    let code = body.split_once("<Code>")?.1.chars();
    Some(code.take_while(char::is_ascii_alphanumeric).collect())
}
