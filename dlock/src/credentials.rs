//! Passwords and tokens that come from the user's code.

// Some parts are unused in a build whose stores have no login.
#![allow(dead_code)]

use std::fmt::{self, Display};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::locked;
use crate::store_error::StoreError;

/// How long a connect waits for the callback. A later answer is kept for the next connect.
const PATIENCE: Duration = Duration::from_secs(5);
/// The same, if an earlier answer is still valid. A renewal may be waiting.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);
/// When a call that is still pending is dropped, so that the callback can be asked again.
const CALL_LIMIT: Duration = Duration::from_secs(30);
/// How many connects may wait for a callback that blocks its thread.
const QUEUE: usize = 256;

/// A password or token, as the callback of [`ClientBuilder::credentials`](crate::ClientBuilder::credentials)
/// returns it. `Debug` does not show it.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) user: Option<String>,
    pub(crate) password: String,
    pub(crate) expires: Option<Instant>,
}

impl Credentials {
    /// A password for the user in the URL, that does not expire.
    pub fn new(password: impl Into<String>) -> Self {
        Self {
            user: None,
            password: password.into(),
            expires: None,
        }
    }

    /// Logs in as this user, instead of the one in the URL.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// Says how long from now the password stays valid. Open Redis connections log in again, with new
    /// credentials, when half of that time has passed.
    pub fn expires_in(mut self, time: Duration) -> Self {
        self.expires = Instant::now().checked_add(time);
        self
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

type Answer = Result<Credentials, StoreError>;

/// The user's callback.
#[derive(Clone)]
pub(crate) struct Callback(Arc<dyn Fn() -> LocalBoxFuture<'static, Answer> + Send + Sync>);

impl Callback {
    pub fn new<E: Display>(
        callback: impl AsyncFn() -> Result<Credentials, E> + Send + Sync + 'static,
    ) -> Self {
        let callback = Arc::new(callback);
        Self(Arc::new(move || {
            let callback = callback.clone();
            Box::pin(async move {
                let answer = callback().await;
                answer.map_err(|error| failure(format_args!("failed: {error:#}")))
            })
        }))
    }

    async fn call(&self) -> Answer {
        match timeout(CALL_LIMIT, AssertUnwindSafe(self.0()).catch_unwind()).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => Err(failure("panicked")),
            Err(_) => Err(too_slow()),
        }
    }
}

/// A handle on the thread that runs a [`Callback`], where it can block or panic without delaying a renewal.
/// The thread ends with the last handle.
#[derive(Clone)]
pub(crate) struct Provider {
    requests: mpsc::Sender<oneshot::Sender<Answer>>,
    latest: Arc<Mutex<Option<Credentials>>>,
}

impl Provider {
    pub fn start(callback: Callback) -> Result<Self, StoreError> {
        let (requests, mut inbox) = mpsc::channel(QUEUE);
        let this = Self {
            requests,
            latest: Arc::default(),
        };
        let latest = this.latest.clone();
        let serve = async move || {
            while let Some(first) = inbox.recv().await {
                let answer = callback.call().await;
                match &answer {
                    Ok(credentials) => *locked(&latest) = Some(credentials.clone()),
                    Err(error) => tracing::warn!(%error, "could not get new credentials"),
                }
                // Connects that came during the call share its answer.
                let others = std::iter::from_fn(|| inbox.try_recv().ok());
                for request in std::iter::once(first).chain(others) {
                    let _ = request.send(answer.clone());
                }
            }
        };
        let run = move || {
            let mut serve = serve;
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            // If this fails the inbox closes, and each connect says so.
            if let Ok(runtime) = runtime.enable_all().build() {
                runtime.block_on(serve());
            }
        };
        let thread = std::thread::Builder::new().name("dlock-credentials".into());
        thread
            .spawn(run)
            .map_err(|error| failure(format_args!("has no thread: {error}")))?;
        Ok(this)
    }

    /// Asks the callback. If it fails or is slow, its last answer serves until that expires, so that an
    /// outage of a vault is not one of the locks too.
    pub async fn ask(&self) -> Answer {
        let (request, answer) = oneshot::channel();
        let _ = self.requests.try_send(request);
        let patience = self.last_answer().map_or(PATIENCE, |_| SHORT_PATIENCE);
        let answer = match timeout(patience, answer).await {
            Ok(answer) => answer.unwrap_or_else(|_| Err(failure("cannot be called"))),
            Err(_) => Err(too_slow()),
        };
        answer.or_else(|error| self.last_answer().ok_or(error))
    }

    fn last_answer(&self) -> Option<Credentials> {
        let is_valid = |last: &Credentials| last.expires.is_none_or(|end| Instant::now() < end);
        locked(&self.latest).clone().filter(is_valid)
    }
}

impl PartialEq for Provider {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.latest, &other.latest)
    }
}

impl Eq for Provider {}

fn too_slow() -> StoreError {
    failure("did not answer in time")
}

fn failure(what: impl Display) -> StoreError {
    StoreError::unavailable(format!("the credentials callback {what}"))
}
