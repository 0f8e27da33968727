//! The names of keys in etcd.

use etcd_client::KeyValue;

use crate::HoldState;
use crate::backend::queue::entry::{Entry, EntryId, parse_owner};
use crate::backend::queue::names::{escape, unescape};
use crate::backend::queue::record::Record;

pub(super) struct Layout {
    prefix: String,
}

impl Layout {
    pub fn new(prefix: String) -> Self {
        Self { prefix }
    }

    /// What the names of all keys that start with `start` start with.
    pub fn stem(&self, start: &str) -> Vec<u8> {
        [self.prefix.as_bytes(), escape(start).as_bytes()].concat()
    }

    /// What the entries of `key` start with.
    pub fn queue(&self, key: &str) -> Vec<u8> {
        self.entry(key, b"")
    }

    pub fn entry(&self, key: &str, name: &[u8]) -> Vec<u8> {
        [self.prefix.as_bytes(), escape(key).as_bytes(), b"/", name].concat()
    }

    /// A name under the prefix that is in no queue.
    pub fn private(&self, name: &str) -> Vec<u8> {
        format!("{}%{name}", self.prefix).into_bytes()
    }

    /// The key in whose queue `stored` is.
    pub fn key_of(&self, stored: &[u8]) -> Option<String> {
        let rest = stored.strip_prefix(self.prefix.as_bytes())?;
        let slash = rest.iter().position(|&byte| byte == b'/')?;
        unescape(str::from_utf8(&rest[..slash]).ok()?).filter(|key| !key.is_empty())
    }

    pub fn entries(&self, key: &str, stored: &[KeyValue]) -> Vec<Entry> {
        let queue = self.queue(key);
        let mut entries: Vec<_> = stored.iter().map(|stored| entry(&queue, stored)).collect();
        Entry::sort(&mut entries);
        entries
    }
}

/// Reads a key whose name starts with `queue`.
pub(super) fn entry(queue: &[u8], stored: &KeyValue) -> Entry {
    let name = stored.key().strip_prefix(queue).unwrap_or_default();
    let owner = parse_owner(name);
    let record = owner.and_then(|_| Record::parse(stored.value()));
    let (state, mode) =
        (record.as_ref()).map_or_else(Default::default, |record| (record.state, record.mode));
    // A forced holder's stand-in is newer than the waiters, and goes ahead of them.
    let rank = match state {
        HoldState::Grace => -stored.create_revision(),
        _ => stored.create_revision(),
    };
    Entry {
        id: EntryId {
            rank,
            name: name.into(),
        },
        owner,
        state,
        mode,
        fence: rank.try_into().ok(),
        record,
        lease_left: None,
        permanent: stored.lease() == 0,
    }
}

/// The first name after all that start with `stem`. To etcd, one zero byte means the end of all names.
pub(super) fn end_of(stem: &[u8]) -> Vec<u8> {
    match stem.split_last() {
        // UTF-8 has no byte 255.
        Some((last, rest)) => [rest, &[last.saturating_add(1)]].concat(),
        None => vec![0],
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::backend::queue::names::tests::{KEYS, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_entry_is_in_one_queue(prefix in "[a/%]{0,2}", key in KEYS, other in KEYS, name: Vec<u8>) {
            let layout = Layout::new(prefix);
            let stored = layout.entry(&key, &name);
            prop_assert_eq!(stored.starts_with(&layout.queue(&other)), key == other);
            prop_assert!(!layout.private("probe").starts_with(&layout.queue(&key)));
            prop_assert_eq!(layout.key_of(&stored), Some(key));
        }

        #[test]
        fn any_name_can_be_read(stored in prop::collection::vec(prop::sample::select(b"a/%2F\xff\0".to_vec()), 0..8)) {
            let layout = Layout::new("a".into());
            let key = layout.key_of(&stored);
            prop_assert!(key.is_none_or(|key| stored.starts_with(&layout.queue(&key))));
        }
    }
}
