//! The sessions that holds share, one for each lease length until it is full, and their heartbeats.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::store::{Session, SessionFactory, bounded, whole_seconds};
use super::{Result, locked, spawn};
use crate::clock::Moment;

/// For calls that name no lease. It is the default lease, so that the first lock finds its session open.
const USUAL_LENGTH: Duration = Duration::from_secs(30);
/// How long a session with no entries is kept.
const IDLE_TIME: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The [`Session::weight`] at which a session takes no more entries. ZooKeeper ends a session with one
/// record of all its paths, and one over a megabyte stops the ensemble (ZOOKEEPER-4306).
const FULL_LOAD: usize = 512 * 1024;

pub(super) type SharedSession = Arc<PooledSession>;

/// Is called when a session is over.
type OnEnd = Arc<dyn Fn(&SharedSession) + Send + Sync>;

/// A session that is kept alive.
pub(super) struct PooledSession {
    session: Box<dyn Session>,
    over: AtomicBool,
    load: AtomicUsize,
}

/// One entry's part of a session's load, which is given back on drop.
pub(super) struct SessionLoad {
    session: SharedSession,
    weight: usize,
}

impl Drop for SessionLoad {
    fn drop(&mut self) {
        self.session.load.fetch_sub(self.weight, Relaxed);
    }
}

impl PooledSession {
    pub fn share(self: &Arc<Self>, key: &str) -> SessionLoad {
        let (session, weight) = (self.clone(), self.weight(key));
        self.load.fetch_add(weight, Relaxed);
        SessionLoad { session, weight }
    }

    fn has_room(&self) -> bool {
        self.load.load(Relaxed) < FULL_LOAD && !self.is_over()
    }

    /// A session is over for good once it may have expired, since its holders have all been told by then.
    pub fn is_over(&self) -> bool {
        let lapsed = self.session.valid_until() <= Moment::now();
        self.over.fetch_or(lapsed, Relaxed) || lapsed
    }
}

impl Deref for PooledSession {
    type Target = dyn Session;

    fn deref(&self) -> &Self::Target {
        &*self.session
    }
}

pub(super) struct Sessions {
    store: Box<dyn SessionFactory>,
    on_end: OnEnd,
    pool: Mutex<Pool>,
    opening: tokio::sync::Mutex<()>,
}

struct Pool {
    members: Vec<Member>,
    /// The store's limits, as far as it has shown them. Leases beyond one share a session.
    shortest: Duration,
    longest: Duration,
}

struct Member {
    session: SharedSession,
    used: Arc<AtomicBool>,
    keeper: AbortOnDropHandle<()>,
}

impl Sessions {
    pub fn new(
        store: Box<dyn SessionFactory>,
        on_end: impl Fn(&SharedSession) + Send + Sync + 'static,
    ) -> Self {
        Self {
            store,
            on_end: Arc::new(on_end),
            pool: Mutex::new(Pool {
                members: Vec::new(),
                shortest: Duration::ZERO,
                longest: Duration::MAX,
            }),
            opening: tokio::sync::Mutex::default(),
        }
    }

    /// The session for holds with this lease.
    pub async fn of(&self, lease: Duration) -> Result<SharedSession> {
        if let Some(session) = locked(&self.pool).find(lease) {
            return Ok(session);
        }
        let _turn = bounded(async { Ok(self.opening.lock().await) }).await?;
        if let Some(session) = locked(&self.pool).find(lease) {
            return Ok(session);
        }
        let asked = locked(&self.pool).length(lease);
        let session = Arc::new(PooledSession {
            session: self.store.open(asked).await?,
            over: AtomicBool::new(false),
            load: AtomicUsize::new(0),
        });
        let used = Arc::new(AtomicBool::new(true));
        let keeper = spawn(keep_alive(
            session.clone(),
            used.clone(),
            self.on_end.clone(),
        ));

        let mut pool = locked(&self.pool);
        pool.learn(asked, session.length());
        pool.members.retain(|member| !member.keeper.is_finished());
        pool.members.push(Member {
            session: session.clone(),
            used,
            keeper,
        });
        Ok(session)
    }

    /// A session to read through.
    pub async fn any(&self) -> Result<SharedSession> {
        self.of(USUAL_LENGTH).await
    }

    /// A session for stand-ins that last `span`. It is short, because they stay until it expires if this
    /// process ends first. About half of a session's length is known to be left at any time.
    pub async fn outlasting(&self, span: Duration) -> Result<SharedSession> {
        self.of(whole_seconds(span) * 2).await
    }

    /// A session whose evidence is of `shard`, or any if there is none left.
    pub async fn of_shard(&self, shard: u32) -> Result<SharedSession> {
        let fits = |member: &&Member| member.session.shard() == shard && !member.session.is_over();
        let found =
            (locked(&self.pool).members.iter().find(fits)).map(|member| member.session.clone());
        match found {
            Some(session) => Ok(session),
            None => self.any().await,
        }
    }

    pub async fn close(&self) {
        let members = std::mem::take(&mut locked(&self.pool).members);
        let running = members
            .into_iter()
            .filter(|member| !member.keeper.is_finished());
        let sessions: Vec<_> = running.map(|member| member.session).collect();
        join_all(sessions.iter().map(|session| session.end())).await;
    }
}

impl Pool {
    fn length(&self, lease: Duration) -> Duration {
        whole_seconds(lease).clamp(self.shortest, self.longest)
    }

    fn find(&self, lease: Duration) -> Option<SharedSession> {
        let length = self.length(lease);
        let fits =
            |member: &&Member| member.session.length() == length && member.session.has_room();
        let member = self.members.iter().find(fits)?;
        member.used.store(true, Relaxed);
        Some(member.session.clone())
    }

    fn learn(&mut self, asked: Duration, granted: Duration) {
        if granted > asked {
            (self.shortest, self.longest) = (granted, self.longest.max(granted));
        } else if granted < asked {
            (self.shortest, self.longest) = (self.shortest.min(granted), granted);
        }
    }
}

/// Beats until the session lapses or falls idle, and then gives it up.
async fn keep_alive(session: SharedSession, used: Arc<AtomicBool>, on_end: OnEnd) {
    let mut last_used = Moment::now();
    let mut next_beat = last_used + session.beat_interval();
    loop {
        sleep(next_beat.min(session.valid_until()) - Moment::now()).await;
        let now = Moment::now();
        // The pool and this task have one reference each. The others are entries and running calls.
        if used.swap(false, Relaxed) || Arc::strong_count(&session) > 2 || session.has_stand_ins() {
            last_used = now;
        }
        if session.is_over() || now - last_used >= IDLE_TIME {
            break;
        }
        next_beat = match timeout(session.valid_until() - now, session.beat()).await {
            Ok(Ok(())) => now + session.beat_interval(),
            _ => Moment::now() + RETRY_PAUSE,
        };
    }
    session.over.store(true, Relaxed);
    on_end(&session);
    // Left alone, its entries would block their keys for up to another length.
    let give_up = Moment::now() + session.length();
    while session.end().await.is_err() && Moment::now() < give_up {
        sleep(RETRY_PAUSE).await;
    }
}
