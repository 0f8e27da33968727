//! What runs in place of a case whose feature is declared unsupported.

use crate::conformance::Feature;
use crate::conformance::scene::{PATIENCE, Scene, granted, soon};
use crate::{Error, Once};

pub async fn is_refused(s: Scene, feature: Feature) {
    let result = match feature {
        Feature::Readers => soon(s.a.rwlock(&s.key).read()).await.map(drop),
        Feature::Semaphore => soon(s.a.semaphore(&s.key, 2).acquire()).await.map(drop),
        Feature::Election => soon(s.a.election(&s.key).campaign("a")).await.map(drop),
        Feature::MinHold => soon(s.a.mutex(&s.key).min_hold(PATIENCE).lock())
            .await
            .map(drop),
        Feature::Once => {
            let once = Once::new(&s.key).client(&s.a).keep(PATIENCE);
            soon(once.run(super::exclusion::forbidden)).await
        }
        Feature::HandOver => {
            let guard = granted(s.a.mutex(&s.key).lock()).await;
            soon(guard.into_token()).await.map(drop)
        }
    };
    assert!(
        matches!(result, Err(Error::Unsupported { .. })),
        "{feature:?} is declared unsupported, but the call gave {result:?}"
    );
}
