//! Requests to the API server, and what its refusals mean.

use std::error::Error;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared};
use futures_util::{FutureExt, StreamExt};
use http::header::{DATE, HeaderName, RETRY_AFTER};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use k8s_openapi::serde::de::DeserializeOwned;
use kube::Resource;
use kube::api::{PostParams, WatchEvent, WatchParams};
use kube::client::{AuthError, Body};
use kube::core::{Request, Status};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::login::Login;
use crate::backend::{REQUEST_TIMEOUT, StoreError, StoreErrorKind};
use crate::clock::Moment;
use crate::locked;

/// The longest `Retry-After` that is obeyed. A hold with the default lease outlasts it.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The server ends a watch a little sooner, unless the connection has died.
const LONGEST_WATCH: Duration = Duration::from_secs(300);

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;
type Connecting = Shared<BoxFuture<'static, Result<Arc<Connection>, StoreError>>>;

pub struct Api {
    login: Login,
    /// Shared, so that a slow login program is not started again by each call that gives up on it.
    connection: Mutex<Option<Connecting>>,
    /// The last 429, and until when it stands.
    pause: Mutex<Option<(Moment, StoreError)>>,
}

/// One login, and its pool of sockets.
pub struct Connection {
    client: kube::Client,
    pub is_verified: bool,
    was_accepted: AtomicBool,
    answered_at: Mutex<Moment>,
    /// Cancelled once the sockets or the credentials are no longer trusted.
    distrust: CancellationToken,
}

pub struct Reply<T> {
    pub body: T,
    /// The server's time.
    pub date: Option<Timestamp>,
}

impl Api {
    pub fn new(login: Login) -> Self {
        Self {
            login,
            connection: Mutex::default(),
            pause: Mutex::default(),
        }
    }

    pub async fn connection(&self) -> Result<Arc<Connection>, StoreError> {
        let is_spent = |connecting: &mut Connecting| match connecting.peek() {
            Some(Ok(connection)) => connection.distrust.is_cancelled(),
            outcome => outcome.is_some(),
        };
        let connecting = {
            let mut slot = locked(&self.connection);
            slot.take_if(is_spent);
            let start = || Connection::open(self.login.clone()).boxed().shared();
            slot.get_or_insert_with(start).clone()
        };
        connecting.await
    }

    /// Applies `verb` to the namespace's Leases. Gives `None` if the Lease is missing, or not as expected.
    pub async fn call<T: DeserializeOwned>(
        &self,
        verb: &str,
        build: impl FnOnce(Request) -> Built,
    ) -> Result<Option<Reply<T>>, StoreError> {
        let connection = self.unpaused_connection().await?;
        let request = build(connection.leases()).map_err(malformed)?;
        let response = connection.send(request).await?;
        let code = response.status().as_u16();
        let header = |name: HeaderName| response.headers().get(name)?.to_str().ok();
        match (code, verb) {
            (200..300, _) => {
                connection.was_accepted.store(true, Relaxed);
                Ok(Some(Reply {
                    body: serde_json::from_slice(response.body()).map_err(malformed)?,
                    date: header(DATE)
                        .and_then(|it| DateTimeParser::new().parse_timestamp(it).ok()),
                }))
            }
            (409, _) | (404, "get" | "delete") => Ok(None),
            _ => {
                // A proxy may answer with anything.
                let status: Status = serde_json::from_slice(response.body()).unwrap_or_default();
                let retry_after = header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
                Err(self
                    .refusal(&connection, verb, status.with_code(code), retry_after)
                    .await)
            }
        }
    }

    /// Reports each write to a Lease of the namespace after the resource version `since`, for a few minutes.
    pub async fn watch(&self, since: &str, report: impl Fn(Lease)) -> Result<(), StoreError> {
        let connection = self.unpaused_connection().await?;
        let request = connection.leases().watch(&WatchParams::default(), since);
        let request = request.map_err(malformed)?;
        let watch = async {
            let mut events = pin!(connection.client.request_events(request).await?);
            while let Some(event) = events.next().await {
                if let WatchEvent::Added(lease) | WatchEvent::Modified(lease) = event? {
                    report(lease);
                }
            }
            Ok(())
        };
        let watch = tokio::time::timeout(LONGEST_WATCH, watch);
        match connection.distrust.run_until_cancelled(watch).await {
            Some(Ok(Err(kube::Error::Api(status)))) => {
                Err(self.refusal(&connection, "watch", *status, None).await)
            }
            Some(Ok(Err(error))) => Err(failure(error)),
            _ => Ok(()),
        }
    }

    /// Whether this login may apply `verb` to the namespace's Leases. Any login may ask.
    pub async fn allows(&self, verb: &str) -> Result<bool, StoreError> {
        let connection = self.connection().await?;
        let review = json!({"spec": {"resourceAttributes": {
            "namespace": connection.client.default_namespace(),
            "group": Lease::group(&()),
            "resource": Lease::plural(&()),
            "verb": verb,
        }}});
        let reviews = Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
        let request = reviews.create(&PostParams::default(), review.to_string().into());
        let answer = connection
            .client
            .request::<Value>(request.map_err(malformed)?);
        Ok(answer.await.map_err(failure)?["status"]["allowed"] == true)
    }

    async fn unpaused_connection(&self) -> Result<Arc<Connection>, StoreError> {
        let pause = locked(&self.pause).clone();
        match pause {
            Some((end, error)) if Moment::now() < end => Err(error),
            _ => self.connection().await,
        }
    }

    async fn refusal(
        &self,
        connection: &Connection,
        verb: &str,
        status: Status,
        retry_after: Option<u64>,
    ) -> StoreError {
        let namespace = connection.client.default_namespace();
        let answer = format!(
            "{} {}",
            status.code,
            status.message.replace(char::is_control, " ")
        );
        let what = format!(
            "`{verb}` on leases in the namespace {namespace:?} ({})",
            answer.trim()
        );
        let (is_lasting, message) = match status.code {
            429 => {
                let pause = Duration::from_secs(retry_after.unwrap_or(1)).min(LONGEST_PAUSE);
                let message = format!("Kubernetes has too many requests, and put off {what}");
                let error = StoreError::overload(message, status);
                *locked(&self.pause) = Some((Moment::now() + pause, error.clone()));
                return error;
            }
            // Credentials that have worked may have been replaced since they were read.
            401 => {
                connection.distrust.cancel();
                let message = format!("Kubernetes did not accept the credentials for {what}");
                (!connection.was_accepted.load(Relaxed), message)
            }
            // A server that has just started forbids everything, until it has read its Roles.
            403 => (
                connection.is_ready().await,
                format!("Kubernetes forbids {what}"),
            ),
            code => {
                let is_lasting = code < 500 && !matches!(code, 408 | 410);
                (is_lasting, format!("Kubernetes refused {what}"))
            }
        };
        StoreError::with_source(kind(is_lasting), message, status)
    }
}

impl Connection {
    /// Logging in may run a program, so it is kept off the thread that renews.
    async fn open(login: Login) -> Result<Arc<Self>, StoreError> {
        let open = tokio::task::spawn_blocking(move || {
            // rustls panics if it has two providers and none is installed. The application's own choice stays.
            #[allow(deprecated, reason = "it is the provider that kube is built with")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let config = login.load()?;
            let is_encrypted = config.cluster_url.scheme_str() == Some("https");
            Ok(Arc::new(Self {
                is_verified: is_encrypted && !config.accept_invalid_certs,
                client: config.try_into().map_err(failure)?,
                was_accepted: AtomicBool::new(false),
                answered_at: Mutex::new(Moment::ZERO),
                distrust: CancellationToken::new(),
            }))
        });
        let failed = |_| StoreError::config("the Kubernetes client could not be set up");
        open.await.map_err(failed)?
    }

    fn leases(&self) -> Request {
        Request::new(Lease::url_path(&(), Some(self.client.default_namespace())))
    }

    async fn send(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<http::Response<Vec<u8>>, StoreError> {
        let _wait = Wait {
            start: Moment::now(),
            connection: self,
        };
        let response = self.client.send(request.map(Body::from)).await;
        let (head, body) = response.map_err(failure)?.into_parts();
        *locked(&self.answered_at) = Moment::now();
        let body = body.collect_bytes().await.map_err(failure)?;
        Ok(http::Response::from_parts(head, body.into()))
    }

    async fn is_ready(&self) -> bool {
        let mut request = http::Request::default();
        *request.uri_mut() = http::Uri::from_static("/readyz");
        self.send(request)
            .await
            .is_ok_and(|response| response.status().is_success())
    }
}

/// Gives up the whole pool after a request that hung while nothing else was answered. The other sockets may be
/// dead too, and each would cost a time-out. A server that is only slow is spared the new handshakes.
struct Wait<'a> {
    start: Moment,
    connection: &'a Connection,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let quiet_since = self.start.max(*locked(&self.connection.answered_at));
        if Moment::now() - quiet_since > REQUEST_TIMEOUT * 9 / 10 {
            self.connection.distrust.cancel();
        }
    }
}

fn kind(is_lasting: bool) -> StoreErrorKind {
    match is_lasting {
        true => StoreErrorKind::Config,
        false => StoreErrorKind::Unavailable,
    }
}

pub fn malformed(error: impl Error + Send + Sync + 'static) -> StoreError {
    let message = format!("the server does not speak the Kubernetes API as expected: {error}");
    StoreError::with_source(StoreErrorKind::Config, message, error)
}

/// A failure to log in, or to get an answer.
fn failure(error: kube::Error) -> StoreError {
    use kube::Error::{
        Api, Auth, HyperError, ProxyProtocolDisabled, ProxyProtocolUnsupported, ReadEvents, Service,
    };
    let login_error = match &error {
        Auth(error) => Some(error),
        Service(error) => error.downcast_ref(),
        _ => None,
    };
    // What kube says of a login program or a proxy could hold a password, so it is not kept.
    match (&error, login_error) {
        (_, Some(AuthError::AuthExecRun { out, .. })) => StoreError::unavailable(format!(
            "the kubeconfig's login program failed with {}",
            out.status
        )),
        (_, Some(AuthError::AuthExecParse(_))) => {
            StoreError::config("the kubeconfig's login program did not print an ExecCredential")
        }
        (ProxyProtocolDisabled { .. } | ProxyProtocolUnsupported { .. }, _) => StoreError::config(
            "the kubeconfig's proxy-url needs the `http-proxy` or `socks5` Cargo feature of kube",
        ),
        (Api(_) | HyperError(_) | ReadEvents(_) | Service(_), _) => {
            let causes = std::iter::successors(error.source(), |&cause| cause.source());
            let cause = causes.last().unwrap_or(&error).to_string();
            let kind = kind(cause.contains("invalid peer certificate"));
            StoreError::with_source(
                kind,
                format!("a request to Kubernetes failed: {cause}"),
                error,
            )
        }
        _ => {
            let message = format!("the Kubernetes login cannot be used: {error}");
            StoreError::with_source(StoreErrorKind::Config, message, error)
        }
    }
}
