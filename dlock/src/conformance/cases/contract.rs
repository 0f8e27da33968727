//! The backend alone, sent the repeats and late arrivals that a network produces only by chance.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{MIN_HOLD, READERS, SEMAPHORE};
use crate::Mode;
use crate::backend::{
    Acquire, Acquired, Backend, Batch, Grant, Key, Owner, Release, Released, Renewal, Renewed,
    Replies, StoreError, StoreErrorKind, Terms,
};
use crate::conformance::scene::{Scene, assert_lasted, eventually, granted};

cases![contract:
    a_kept_key_ignores_repeats_and_late_renewals [MIN_HOLD],
    an_exclusive_acquire_may_be_repeated,
    a_shared_acquire_may_be_repeated [READERS],
    a_counted_acquire_may_be_repeated [SEMAPHORE],
    only_the_owner_renews_or_releases,
    a_batch_releases_before_it_acquires,
    a_held_key_fails_nothing_else_in_its_batch,
    a_key_with_readers_fails_nothing_else_in_its_batch [READERS],
    spare_fences_are_never_granted_again,
];

/// One backend and one key, with no registry in between.
struct Bare {
    backend: Arc<dyn Backend>,
    client: u64,
    key: Key,
    terms: Arc<Terms>,
}

impl Bare {
    async fn open(s: &Scene, mode: Mode, lease: Duration, min_hold: Duration) -> Self {
        let client = fastrand::u64(..);
        let backend = s.suite.store.open(client);
        eventually("the store answers", || backend.ping()).await;
        let terms = Arc::new(Terms {
            min_hold,
            ..Terms::new(mode, lease)
        });
        Self {
            backend,
            client,
            key: s.key.as_str().into(),
            terms,
        }
    }

    async fn plain(s: &Scene, mode: Mode) -> Self {
        Self::open(s, mode, Duration::from_secs(30), Duration::ZERO).await
    }

    fn parts(&self, serial: u64) -> (Key, Owner, Arc<Terms>) {
        (
            self.key.clone(),
            Owner::new(self.client, serial),
            self.terms.clone(),
        )
    }

    fn acquire_of(&self, serial: u64) -> Vec<Acquire> {
        let (key, owner, terms) = self.parts(serial);
        vec![Acquire {
            key,
            owner,
            terms,
            wait: false,
        }]
    }

    fn release_of(&self, serial: u64, keep: Duration) -> Vec<Release> {
        let (key, owner, terms) = self.parts(serial);
        vec![Release::new(key, owner, terms, keep)]
    }

    async fn execute(&self, batch: Batch) -> Replies {
        self.backend.execute(&batch).await.unwrap()
    }

    /// Repeats a batch of one operation while the store is unavailable, as when a replica is slow.
    async fn insist<T>(&self, batch: &Batch, of: fn(Replies) -> Vec<Result<T, StoreError>>) -> T {
        let attempt = || async {
            let outcome = self.backend.execute(batch).await;
            match outcome.and_then(|replies| of(replies).remove(0)) {
                Err(error) if error.kind() == StoreErrorKind::Unavailable => Err(error),
                reply => Ok(reply),
            }
        };
        eventually("the store answers", attempt).await.unwrap()
    }

    async fn acquire(&self, serial: u64) -> Option<Grant> {
        let batch = Batch {
            acquires: self.acquire_of(serial),
            ..Batch::default()
        };
        let attempt = || async {
            match self.insist(&batch, |replies| replies.acquires).await {
                Acquired::Granted(grant) => Ok(Some(grant)),
                Acquired::Busy { .. } => Ok(None),
                grace @ Acquired::InGrace { .. } => Err(grace),
                other => panic!("an acquire was answered with {other:?}"),
            }
        };
        eventually("the grace period is over", attempt).await
    }

    async fn renew(&self, serial: u64) -> Renewed {
        let (key, owner, terms) = self.parts(serial);
        let renewals = vec![Renewal {
            key,
            owner,
            terms,
            keep: Duration::ZERO,
        }];
        let batch = Batch {
            renewals,
            ..Batch::default()
        };
        self.insist(&batch, |replies| replies.renewals).await
    }

    async fn release(&self, serial: u64, keep: Duration) -> Released {
        let batch = Batch {
            releases: self.release_of(serial, keep),
            ..Batch::default()
        };
        self.execute(batch).await.releases.remove(0).unwrap()
    }

    async fn free(&self, serial: u64) -> Released {
        self.release(serial, Duration::ZERO).await
    }

    /// Checks first, since closing could sweep away what was wrongly left.
    async fn close(self, s: &Scene) {
        s.vacated(&s.key).await;
        self.backend.close().await;
    }
}

async fn assert_acquire_repeats(s: &Scene, mode: Mode) {
    let bare = Bare::plain(s, mode).await;
    let first = bare.acquire(1).await.expect("the key is free");
    let again = bare
        .acquire(1)
        .await
        .expect("the owner already holds the key");
    assert!(again.fence >= first.fence);
    assert_eq!(s.a.holders(&s.key).await.unwrap().len(), 1);
    assert_eq!(bare.free(1).await, Released::Freed);
    bare.close(s).await;
}

async fn an_exclusive_acquire_may_be_repeated(s: Scene) {
    assert_acquire_repeats(&s, Mode::Exclusive).await;
}

async fn a_shared_acquire_may_be_repeated(s: Scene) {
    assert_acquire_repeats(&s, Mode::Shared).await;
}

async fn a_counted_acquire_may_be_repeated(s: Scene) {
    assert_acquire_repeats(&s, Mode::Counted { permits: 1 }).await;
}

async fn only_the_owner_renews_or_releases(s: Scene) {
    let bare = Bare::plain(&s, Mode::Exclusive).await;
    bare.acquire(1).await.expect("the key is free");
    assert_eq!(
        bare.acquire(2).await,
        None,
        "two owners of one client share a key"
    );
    assert_eq!(bare.free(2).await, Released::Absent);
    assert!(matches!(bare.renew(1).await, Renewed::Held { .. }));
    assert_eq!(bare.free(1).await, Released::Freed);
    assert_eq!(
        bare.renew(1).await,
        Renewed::Gone,
        "a renewal retook a free key"
    );

    bare.acquire(3).await.expect("the key is free again");
    assert_eq!(bare.renew(1).await, Renewed::Gone);
    assert_eq!(bare.free(1).await, Released::Absent);
    s.assert_taken(&s.key).await;
    assert_eq!(bare.free(3).await, Released::Freed);
    bare.close(&s).await;
}

async fn a_batch_releases_before_it_acquires(s: Scene) {
    let bare = Bare::plain(&s, Mode::Exclusive).await;
    bare.acquire(1).await.expect("the key is free");
    let mut acquires = bare.acquire_of(2);
    acquires.extend(bare.acquire_of(3));
    let releases = bare.release_of(1, Duration::ZERO);
    let replies = bare
        .execute(Batch {
            releases,
            acquires,
            ..Batch::default()
        })
        .await;
    let grants = replies
        .acquires
        .iter()
        .filter(|reply| matches!(reply, Ok(Acquired::Granted(_))));
    assert_eq!(
        (replies.acquires.len(), grants.count()),
        (2, 1),
        "{replies:?}"
    );
    bare.free(2).await;
    bare.free(3).await;
    bare.close(&s).await;
}

/// Sends a release, and then acquires of a free key, of `taken`, and of another free key.
async fn assert_only_refused(s: &Scene, taken: &str) {
    let bare = Bare::plain(s, Mode::Exclusive).await;
    bare.acquire(1).await.expect("the key is free");
    let keys = [s.named("before"), taken.into(), s.named("after")];
    let acquire = |(serial, key): (u64, &String)| {
        let (_, owner, terms) = bare.parts(serial);
        Acquire::new(key.as_str().into(), owner, terms, false)
    };
    let acquires = (2..).zip(&keys).map(acquire).collect();
    let batch = Batch::new(bare.release_of(1, Duration::ZERO), Vec::new(), acquires);
    let attempt = || async {
        let replies = bare.backend.execute(&batch).await?;
        replies.acquires.into_iter().collect::<Result<Vec<_>, _>>()
    };
    let replies = eventually("the store answers", attempt).await;
    let [
        Acquired::Granted(before),
        Acquired::Busy { .. },
        Acquired::Granted(after),
    ] = replies[..]
    else {
        panic!("the acquires were answered with {replies:?}");
    };
    for (acquire, grant) in batch.acquires.iter().step_by(2).zip([before, after]) {
        let Acquire {
            key, owner, terms, ..
        } = acquire.clone();
        s.assert_taken(&key).await;
        let releases = vec![Release::new(key.clone(), owner, terms, Duration::ZERO)];
        let batch = Batch::new(releases, Vec::new(), Vec::new());
        bare.insist(&batch, |replies| replies.releases).await;
        let next = granted(s.a.mutex(&key).lock()).await;
        assert!(next.fence() > grant.fence + u64::from(grant.spare_fences));
    }
    bare.close(s).await;
}

async fn a_held_key_fails_nothing_else_in_its_batch(s: Scene) {
    let holder = granted(s.b.mutex(s.named("taken")).lock()).await;
    assert_only_refused(&s, holder.key()).await;
    holder.unlock().await.unwrap();
}

async fn a_key_with_readers_fails_nothing_else_in_its_batch(s: Scene) {
    let reader = granted(s.b.rwlock(s.named("taken")).read()).await;
    assert_only_refused(&s, reader.key()).await;
    reader.unlock().await.unwrap();
}

async fn spare_fences_are_never_granted_again(s: Scene) {
    let bare = Bare::plain(&s, Mode::Exclusive).await;
    let mut last = None;
    for serial in 1..=8 {
        let grant = bare.acquire(serial).await.expect("the key is free");
        assert!(
            Some(grant.fence) > last,
            "{grant:?} came after fences up to {last:?}"
        );
        last = Some(grant.fence + u64::from(grant.spare_fences));
        bare.free(serial).await;
    }
    assert!(Some(granted(s.a.mutex(&s.key).lock()).await.fence()) > last);
    bare.close(&s).await;
}

async fn a_kept_key_ignores_repeats_and_late_renewals(s: Scene) {
    let start = Instant::now();
    let bare = Bare::open(&s, Mode::Exclusive, s.lease, s.lease * 2).await;
    bare.acquire(1).await.expect("the key is free");
    assert_eq!(bare.release(1, s.lease * 2).await, Released::Freed);
    assert_eq!(bare.renew(1).await, Renewed::Gone);
    bare.release(1, s.lease * 2).await;
    drop(granted(s.a.mutex(&s.key).lock()).await);
    assert_lasted(start, s.lease * 2);
    bare.close(&s).await;
}
