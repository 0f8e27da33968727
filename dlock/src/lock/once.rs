//! Running a job until one attempt succeeds, and giving everyone its result.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::Guard;
use super::methods::{basic_options, body_options};
use super::request::{Keys, Request, check_keeps_values};
use super::run::{scope_of, unless_busy};
use crate::backend::{Backend, ForceTarget, ForceUnlock};
use crate::registry::Claimed;
use crate::{Error, LossReason, Mode, limits};

/// A job that runs in one place until it succeeds. Its result is kept, and every later caller gets it.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), dlock::Error> {
/// # dlock::init("memory://").await?;
/// let charge = dlock::Once::new("charge:7f3a").keep(std::time::Duration::from_secs(86_400));
/// let first: u32 = charge.run(async |_| Ok::<_, dlock::Error>(1)).await?;
/// let retry: u32 = charge.run(async |_| Ok::<_, dlock::Error>(2)).await?;
/// assert_eq!((first, retry), (1, 1));
/// # Ok(()) }
/// ```
///
/// It is a [`Mutex`](crate::Mutex) whose release stores the result in the same step. An `Err`, a panic, a
/// lost hold or a crash stores nothing, and the next caller runs the body. So a body that dies after its side
/// effect runs again, and a result lasts only while the store keeps its data. Pass the key on to a vendor
/// that can tell repeats apart.
#[derive(Clone, Debug)]
#[must_use = "a Once does nothing until it is run"]
pub struct Once(Request, Keeping);

#[derive(Clone, Debug, Default)]
struct Keeping {
    keep: Option<Duration>,
    /// In hex, or empty.
    fingerprint: String,
}

impl Once {
    /// The job named `key`. It needs a [`keep`](Self::keep) before it can run.
    pub fn new(key: impl AsRef<str>) -> Self {
        let mut request = Request::new(Keys::one(key), Mode::Exclusive);
        request.rare_mut().once = true;
        Self(request, Keeping::default())
    }

    /// How long the result is kept: 1 ms to 366 days.
    pub fn keep(mut self, keep: Duration) -> Self {
        self.1.keep = Some(keep);
        self
    }

    /// Keeps a hash of the request with the result. A caller with the same key and another fingerprint gets
    /// [`Error::FingerprintMismatch`], and not the answer to someone else's question.
    pub fn fingerprint(mut self, request: impl AsRef<[u8]>) -> Self {
        let hash = Sha256::digest(request);
        self.1.fingerprint = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        self
    }

    basic_options!();
    body_options!();

    /// Gives the kept result, or waits for the caller that is making it, or runs `body` to make it.
    ///
    /// The result is kept as JSON, of up to 256 KiB (64 KiB on Kubernetes), and is returned only once the store has it.
    ///
    /// # Errors
    ///
    /// Those of [`Mutex::run`](crate::Mutex::run), and [`Error::FingerprintMismatch`]. If the result is too
    /// large or cannot be read as a `T`, the error is [`Error::ResultNotKept`], and the body does not run again.
    pub fn run<B, F, T, E>(&self, body: B) -> impl Future<Output = Result<T, E>> + use<B, F, T, E>
    where
        B: FnOnce(Guard) -> F,
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        let once = self.clone();
        async move {
            let claimed = once.claim().await?;
            once.settle(claimed, body).await
        }
    }

    /// As [`run`](Self::run), but gives `None` if another caller is running the body now.
    pub fn try_run<B, F, T, E>(
        &self,
        body: B,
    ) -> impl Future<Output = Result<Option<T>, E>> + use<B, F, T, E>
    where
        B: FnOnce(Guard) -> F,
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        let once = self.clone().wait(Duration::ZERO);
        async move {
            let Some(claimed) = unless_busy(once.claim().await)? else {
                return Ok(None);
            };
            once.settle(claimed, body).await.map(Some)
        }
    }

    /// Reads the kept result, without running or waiting for anything.
    pub async fn get<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let read =
            |backend: Arc<dyn Backend>, key: String| async move { backend.kept_value(&key).await };
        let kept = self
            .0
            .client()?
            .call_on_key(self.key().into(), read)
            .await?;
        kept.map(|kept| self.decode(&kept)).transpose()
    }

    /// Removes the kept result, so that the job can run again, and says whether there was one.
    pub async fn forget(&self) -> Result<bool, Error> {
        let client = self.0.client()?;
        check_keeps_values(self.key(), client.registry()?.profile())?;
        let how = ForceUnlock {
            target: ForceTarget::Value,
            immediate: true,
        };
        client.force_unlock_with(self.key(), how).await
    }

    fn key(&self) -> &str {
        &self.0.keys.as_slice()[0]
    }

    async fn claim(&self) -> Result<Claimed<Guard>, Error> {
        limits::check_keep(self.key(), self.1.keep)?;
        Ok(match self.0.claim().await? {
            Claimed::Held(holds) => Claimed::Held(Guard::new(holds)),
            Claimed::Done(kept) => Claimed::Done(kept),
        })
    }

    async fn settle<F, T, E>(
        &self,
        claimed: Claimed<Guard>,
        body: impl FnOnce(Guard) -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        let guard = match claimed {
            Claimed::Done(kept) => return Ok(self.decode(&kept)?),
            Claimed::Held(guard) => guard,
        };
        let hold = guard.holds().keys[0].clone();
        let limit = hold.claim().registry.profile().max_result_bytes;
        let scope = scope_of(guard, |guard| body(guard.for_body()));
        let result = scope.await.keeping_own_error()??;
        let kept: Arc<str> = self.encode(&result, limit).into();
        drop(result);
        let keep = self.1.keep.unwrap_or_default();
        let completed = hold.claim().complete(kept.clone(), keep).await;
        completed.map_err(|error| match error {
            Error::Closed { .. } => Error::lost(self.key(), LossReason::Closed),
            other => other,
        })?;
        // Read back, so that the first caller gets just what the others will.
        Ok(self.decode(&kept)?)
    }

    /// `FINGERPRINT=JSON`, or `FINGERPRINT!REASON` for a result that cannot be kept.
    fn encode(&self, result: &impl Serialize, limit: usize) -> String {
        let fingerprint = &self.1.fingerprint;
        match serde_json::to_string(result) {
            Ok(json) if json.len() <= limit => format!("{fingerprint}={json}"),
            Ok(json) => format!(
                "{fingerprint}!it is {} bytes of JSON, and the limit is {limit}",
                json.len()
            ),
            Err(_) => format!("{fingerprint}!it cannot be written as JSON"),
        }
    }

    fn decode<T: DeserializeOwned>(&self, kept: &str) -> Result<T, Error> {
        let key = || self.key().to_owned();
        let not_kept = |message| Error::ResultNotKept {
            key: key(),
            message,
        };
        let Some(split) = kept.find(['=', '!']) else {
            return Err(not_kept("it is in an unknown form".into()));
        };
        let (fingerprint, rest) = kept.split_at(split);
        if !self.1.fingerprint.is_empty() && fingerprint != self.1.fingerprint {
            return Err(Error::FingerprintMismatch { key: key() });
        }
        match rest.split_at(1) {
            // The parser's own words could quote the value.
            ("=", json) => serde_json::from_str(json).map_err(|error| {
                let (name, column) = (std::any::type_name::<T>(), error.column());
                not_kept(format!(
                    "it cannot be read as `{name}`, at column {column} of its JSON"
                ))
            }),
            (_, reason) => Err(not_kept(reason.escape_debug().to_string())),
        }
    }
}
