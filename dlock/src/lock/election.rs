//! Leader election: an exclusive hold with a value that others can read.

use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::Guard;
use super::methods::basic_options;
use super::request::{Keys, Request};
use super::run::scope_of;
use crate::{Error, Holder, Mode, OnCancel};

/// How often a [`Follower`] reads the store.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

/// Chooses one leader among the processes that campaign on a key.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), dlock::Error> {
/// # dlock::init("memory://").await?;
/// let election = dlock::Election::new("scheduler");
/// let leadership = election.campaign("10.0.0.7:8080").await?;
///
/// let leader = election.leader().await?.and_then(|leader| leader.value);
/// assert_eq!(leader.as_deref(), Some("10.0.0.7:8080"));
/// leadership.unlock().await?; // Resigns.
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "an Election does nothing until it is joined or read"]
pub struct Election(Request);

impl Election {
    /// The election on `key`.
    pub fn new(key: impl AsRef<str>) -> Self {
        Self(Request::new(Keys::one(key), Mode::Exclusive))
    }

    basic_options!();

    /// Waits, for as long as it takes, to lead with `value`: at most 1,024 bytes, such as an address.
    ///
    /// The process leads until the guard is dropped, unlocked or lost.
    pub fn campaign<V: AsRef<str>>(
        &self,
        value: V,
    ) -> impl Future<Output = Result<Guard, Error>> + Send + use<V> {
        self.candidacy(value.as_ref()).lock()
    }

    /// Runs `body` whenever this process leads. On loss it drops the body and campaigns again.
    ///
    /// Each term runs a clone of the closure, so put whatever must outlast a term behind an `Arc` or a
    /// reference. It resigns and returns when a body finishes, or fails on a bad setting or a closed client.
    pub fn lead<V, B, F, T, E>(
        &self,
        value: V,
        body: B,
    ) -> impl Future<Output = Result<T, E>> + use<V, B, F, T, E>
    where
        V: AsRef<str>,
        B: FnOnce(Guard) -> F + Clone,
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let candidacy = self.candidacy(value.as_ref());
        async move {
            loop {
                let guard = Guard::new(candidacy.acquire().await?);
                let term = body.clone();
                let ending = scope_of(guard, |guard| term(guard.for_body())).await;
                if let Ok(outcome) = ending.keeping_own_error() {
                    return outcome;
                }
            }
        }
    }

    /// Reads the current leader, whose [`value`](Holder::value) is what it campaigned with.
    pub async fn leader(&self) -> Result<Option<Holder>, Error> {
        let holders = self.0.client()?.holders(&self.0.keys.as_slice()[0]).await?;
        let mut holders = holders.into_iter();
        Ok(holders.find(|holder| holder.mode == Mode::Exclusive))
    }

    /// Follows the leader as it changes.
    pub fn follow(&self) -> Follower {
        Follower {
            election: self.clone(),
            reported: None,
            is_first: true,
            reading: Mutex::new(None),
        }
    }

    fn candidacy(&self, value: &str) -> Request {
        let mut request = self.0.clone();
        request.wait = Some(Duration::MAX);
        // A leader is dropped in order to resign.
        request.on_cancel = Some(OnCancel::Release);
        request.rare_mut().leader_value = Some(value.into());
        request
    }
}

/// Reports an [`Election`]'s leader each time that it changes.
///
/// It reads the store twice a second, so it can miss a leader that lasts less than that.
#[must_use = "a Follower does nothing until `next` is awaited"]
pub struct Follower {
    election: Election,
    /// The last report, without the times that change as it ages.
    reported: Option<Option<Holder>>,
    is_first: bool,
    /// The next read, with the pause before it. It outlives a cancelled call, which would otherwise start
    /// it afresh. The mutex only makes a follower `Sync`.
    reading: Mutex<Option<Reading>>,
}

type Reading = BoxFuture<'static, Result<Option<Holder>, Error>>;

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower")
            .field("election", &self.election)
            .field("reported", &self.reported)
            .finish_non_exhaustive()
    }
}

impl Follower {
    /// The current leader on the first call, and after that the next change. `None` means no leader.
    ///
    /// It is cancel-safe, and can be called again after an error.
    pub async fn next(&mut self) -> Result<Option<Holder>, Error> {
        loop {
            let slot = self
                .reading
                .get_mut()
                .unwrap_or_else(std::sync::PoisonError::into_inner);
            let reading = slot.get_or_insert_with(|| {
                let (election, is_first) =
                    (self.election.clone(), std::mem::take(&mut self.is_first));
                Box::pin(async move {
                    if !is_first {
                        election.0.registry()?.0.sleep(FOLLOW_INTERVAL).await;
                    }
                    election.leader().await
                })
            });
            let leader = reading.await;
            *slot = None;
            let leader = leader?;
            let identity = Some(leader.clone().map(|leader| Holder {
                age: None,
                lease_left: None,
                ..leader
            }));
            if self.reported != identity {
                self.reported = identity;
                return Ok(leader);
            }
        }
    }
}
