//! What runs in place of a case whose feature is declared unsupported.

use crate::Error;
use crate::conformance::Feature;
use crate::conformance::scene::{PATIENCE, Scene, soon};

pub async fn is_refused(s: Scene, feature: Feature) {
    let result = match feature {
        Feature::Readers => soon(s.a.rwlock(&s.key).read()).await,
        Feature::Semaphore => soon(s.a.semaphore(&s.key, 2).acquire()).await,
        Feature::Election => soon(s.a.election(&s.key).campaign("a")).await,
        Feature::MinHold => soon(s.a.mutex(&s.key).min_hold(PATIENCE).lock()).await,
    };
    assert!(
        matches!(result, Err(Error::Unsupported { .. })),
        "{feature:?} is declared unsupported, but the call gave {result:?}"
    );
}
