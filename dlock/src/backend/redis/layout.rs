//! What a layout means outside the script, which holds the rest of it.

use super::config::Layout;
use super::names::Names;

impl Layout {
    /// The type of every lock's key, if they all have the same.
    pub fn key_type(self) -> Option<&'static str> {
        match self {
            Self::String => None,
            Self::Redisson => Some("hash"),
        }
    }

    /// The channel on which another library announces that it has released `key`, if there is one.
    pub fn release_channel(self, names: &Names, key: &str) -> Option<String> {
        match self {
            Self::String => None,
            Self::Redisson => Some(names.redisson("redisson_lock__channel", key)),
        }
    }
}
