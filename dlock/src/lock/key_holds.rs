//! The holds behind one guard.

use std::ops::Deref;
use std::sync::Arc;

use super::key_hold::KeyHold;

/// One hold for each key, in byte order. It is moved several times in each call, so it is only two words.
#[derive(Clone)]
pub(super) enum KeyHolds {
    One(Arc<KeyHold>),
    Several(Box<[Arc<KeyHold>]>),
}

impl KeyHolds {
    pub fn into_each(self) -> impl Iterator<Item = Arc<KeyHold>> {
        let (one, several) = match self {
            Self::One(hold) => (Some(hold), Box::default()),
            Self::Several(holds) => (None, holds),
        };
        one.into_iter().chain(several)
    }
}

impl Default for KeyHolds {
    #[inline]
    fn default() -> Self {
        Self::Several(Box::new([]))
    }
}

impl Deref for KeyHolds {
    type Target = [Arc<KeyHold>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::One(hold) => std::slice::from_ref(hold),
            Self::Several(holds) => holds,
        }
    }
}

impl FromIterator<Arc<KeyHold>> for KeyHolds {
    fn from_iter<I: IntoIterator<Item = Arc<KeyHold>>>(holds: I) -> Self {
        let mut holds = holds.into_iter().peekable();
        match (holds.next(), holds.peek()) {
            (Some(only), None) => Self::One(only),
            (first, _) => Self::Several(first.into_iter().chain(holds).collect()),
        }
    }
}
