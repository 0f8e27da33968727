//! One place in a queue, and what dlock stores in it.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::names::{escape, unescape};
use crate::backend::{Owner, Terms};
use crate::{Holder, Mode, Process};

/// Tells an entry from all others of its queue, and from a later one of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryId {
    /// Lower is earlier.
    pub rank: i64,
    /// Within its queue.
    pub name: Vec<u8>,
}

/// What the store has in a queue. Anything that dlock cannot read counts as exclusive.
#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    pub id: EntryId,
    pub owner: Option<Owner>,
    pub mode: Mode,
    pub fence: Option<u64>,
    pub record: Option<Record>,
    pub lease_left: Option<Duration>,
    /// It belongs to no session, so it is no lock client's.
    pub permanent: bool,
}

impl Entry {
    pub fn sort(queue: &mut [Self]) {
        queue.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    }

    pub fn to_holder(&self) -> Holder {
        let record = self.record.as_ref();
        Holder {
            mode: self.mode,
            process: record.map(|record| record.process.clone()),
            fence: self.fence,
            age: record.map(|record| Duration::from_millis(now_ms().saturating_sub(record.since))),
            lease_left: self.lease_left,
            value: record.and_then(|record| record.value.as_deref().map(Into::into)),
            ..Holder::default()
        }
    }
}

/// `dlock1 MODE SINCE PID HOST`, then a line break and the value if there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub mode: Mode,
    /// Milliseconds since 1970, by the writer's clock.
    pub since: u64,
    pub process: Process,
    pub value: Option<Arc<str>>,
}

impl Record {
    pub fn new(terms: &Terms, process: &Process) -> Self {
        Self {
            mode: terms.mode,
            since: now_ms(),
            process: process.clone(),
            value: terms.value.clone(),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (mode, since, pid) = (mode_word(self.mode), self.since, self.process.pid);
        let mut text = format!("dlock1 {mode} {since} {pid} {}", escape(&self.process.host));
        if let Some(value) = &self.value {
            text.extend(["\n", value]);
        }
        text.into_bytes()
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.splitn(2, '\n');
        let mut words = lines.next()?.strip_prefix("dlock1 ")?.splitn(4, ' ');
        Some(Self {
            mode: parse_mode(words.next()?)?,
            since: words.next()?.parse().ok()?,
            process: Process {
                pid: words.next()?.parse().ok()?,
                host: unescape(words.next()?)?,
            },
            value: lines.next().map(Into::into),
        })
    }
}

pub(super) fn mode_word(mode: Mode) -> String {
    match mode {
        Mode::Exclusive => "write".into(),
        Mode::Shared => "read".into(),
        Mode::Counted { permits } => format!("permits={permits}"),
    }
}

pub(super) fn parse_mode(word: &str) -> Option<Mode> {
    match word {
        "write" => Some(Mode::Exclusive),
        "read" => Some(Mode::Shared),
        _ => {
            let permits = word.strip_prefix("permits=")?.parse().ok()?;
            (permits > 0).then_some(Mode::Counted { permits })
        }
    }
}

/// The reverse of [`Owner`]'s `Display`.
pub(super) fn parse_owner(hex: &[u8]) -> Option<Owner> {
    let owner = Owner::from_u128(u128::from_str_radix(str::from_utf8(hex).ok()?, 16).ok()?);
    (owner.to_hex() == hex).then_some(owner)
}

fn now_ms() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.map_or(0, |since| since.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::names::tests::seeded;
    use super::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_record_comes_back_unchanged(
            permits in 0..4u32, since: u64, pid: u32, host in "(?s).*", value in prop::option::of("(?s).*"),
        ) {
            let mode = match permits {
                0 => Mode::Exclusive,
                1 => Mode::Shared,
                _ => Mode::Counted { permits },
            };
            let process = Process { host, pid };
            let record = Record { mode, since, process, value: value.map(Into::into) };
            prop_assert_eq!(Record::parse(&record.to_bytes()), Some(record));
        }

        #[test]
        fn a_record_with_a_foreign_mode_is_refused(mode in "[^rwp \n]*", rest: Vec<u8>) {
            let bytes = [format!("dlock1 {mode} 1 1 host").as_bytes(), &rest].concat();
            prop_assert_eq!(Record::parse(&bytes), None);
        }
    }
}
