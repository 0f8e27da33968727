//! The text that dlock stores in an entry.
//!
//! ```text
//! dlock1 MODE SINCE PID HOST             a holder or a waiter
//! dlock2 STATE SPAN MODE SINCE PID HOST  an entry that only keeps its key taken
//! ```
//!
//! A note follows the host after an escaped NUL, where 0.1.0 can still read the record. A value follows
//! on the next line. 0.1.0 cannot read the second form, so it waits for that entry and shows no value.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::names::{escape, unescape};
use crate::backend::Terms;
use crate::{HoldState, Mode, Process};

/// What the records of all states but [`HoldState::Live`] start with. Live ones sort before it.
pub(super) const ENDED_TAG: &str = "dlock2 ";
const LIVE_TAG: &str = "dlock1 ";

const STATE_WORDS: [(HoldState, &str); 4] = [
    (HoldState::MinHold, "min-hold"),
    (HoldState::Delay, "delay"),
    (HoldState::Grace, "grace"),
    (HoldState::Done, "done"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub state: HoldState,
    /// How long after `since` the entry ends. It is zero for a live one.
    pub span: Duration,
    pub mode: Mode,
    /// When the state began, in milliseconds since 1970 by the writer's clock. Exclusion never uses it.
    pub since: u64,
    pub process: Process,
    pub note: Option<Arc<str>>,
    /// A leader's value, or the result that a [`HoldState::Done`] entry keeps.
    pub value: Option<Arc<str>>,
}

impl Record {
    pub fn new(terms: &Terms, process: &Process) -> Self {
        Self {
            state: HoldState::Live,
            span: Duration::ZERO,
            mode: terms.mode,
            since: now_ms(),
            process: process.clone(),
            note: terms.note.clone(),
            value: terms.value.clone(),
        }
    }

    /// The record that keeps this one's key taken for `span` from now.
    pub fn ended(self, state: HoldState, span: Duration) -> Self {
        Self {
            state,
            span,
            since: now_ms(),
            value: None,
            ..self
        }
    }

    pub fn age(&self) -> Duration {
        Duration::from_millis(now_ms().saturating_sub(self.since))
    }

    /// About how long an entry that is not live has left.
    pub fn time_left(&self) -> Option<Duration> {
        (self.state != HoldState::Live).then(|| self.span.saturating_sub(self.age()))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let head = match state_word(self.state) {
            Some(state) => format!("{ENDED_TAG}{state} {} ", self.span.as_millis()),
            None => LIVE_TAG.into(),
        };
        let (mode, since, pid) = (mode_word(self.mode), self.since, self.process.pid);
        let mut text = format!("{head}{mode} {since} {pid} {}", escape(&self.process.host));
        if let Some(note) = &self.note {
            text.extend(["%00", &escape(note)]);
        }
        if let Some(value) = &self.value {
            text.extend(["\n", value]);
        }
        text.into_bytes()
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.splitn(2, '\n');
        let line = lines.next()?;
        let (state, span, rest) = match line.strip_prefix(ENDED_TAG) {
            Some(rest) => {
                let mut words = rest.splitn(3, ' ');
                let state = parse_state(words.next()?)?;
                (state, words.next()?.parse().ok()?, words.next()?)
            }
            None => (HoldState::Live, 0, line.strip_prefix(LIVE_TAG)?),
        };
        let mut words = rest.splitn(4, ' ');
        let mode = parse_mode(words.next()?)?;
        let (since, pid) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let origin = unescape(words.next()?)?;
        let mut origin = origin.splitn(2, '\0');
        let host = origin.next()?.into();
        Some(Self {
            state,
            span: Duration::from_millis(span),
            mode,
            since,
            process: Process { host, pid },
            note: origin.next().map(Into::into),
            value: lines.next().map(Into::into),
        })
    }
}

/// `None` for a live entry.
pub(super) fn state_word(state: HoldState) -> Option<&'static str> {
    let found = STATE_WORDS.iter().find(|(known, _)| *known == state);
    found.map(|(_, word)| *word)
}

pub(super) fn parse_state(word: &str) -> Option<HoldState> {
    let found = STATE_WORDS.iter().find(|(_, known)| *known == word);
    found.map(|(state, _)| *state)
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

fn now_ms() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.map_or(0, |since| since.as_millis() as u64)
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use proptest::{option, sample};

    use super::super::names::tests::seeded;
    use super::*;

    pub fn modes() -> impl Strategy<Value = Mode> {
        let counted = (1..=u32::MAX).prop_map(|permits| Mode::Counted { permits });
        prop_oneof![Just(Mode::Exclusive), Just(Mode::Shared), counted]
    }

    prop_compose! {
        fn records()(
            ended in option::of((sample::select(&STATE_WORDS[..]), any::<u64>())),
            mode in modes(), since: u64, pid: u32, host in "[^\0]*",
            note in option::of("(?s).*"), value in option::of("(?s).*"),
        ) -> Record {
            let (state, span) = ended.map_or((HoldState::Live, 0), |((state, _), span)| (state, span));
            Record {
                state,
                span: Duration::from_millis(span),
                mode,
                since,
                process: Process { host, pid },
                note: note.map(Into::into),
                value: value.map(Into::into),
            }
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_record_comes_back_unchanged(record in records()) {
            let bytes = record.to_bytes();
            prop_assert_eq!(&bytes[..] < ENDED_TAG.as_bytes(), record.state == HoldState::Live);
            prop_assert_eq!(Record::parse(&bytes), Some(record));
        }

        #[test]
        fn a_damaged_record_is_refused_or_is_a_record(
            record in records(), at: sample::Index, damage in "[ %\n0-9a-z=]{0,3}", cut in 0..4usize,
        ) {
            let mut bytes = record.to_bytes();
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + cut), damage.bytes());
            if let Some(read) = Record::parse(&bytes) {
                prop_assert!(read.time_left() <= Some(read.span));
                prop_assert_eq!(Record::parse(&read.to_bytes()), Some(read));
            }
        }

        #[test]
        fn a_record_with_a_foreign_mode_is_refused(mode in "[^rwp \n]*", rest: Vec<u8>) {
            let bytes = [format!("dlock1 {mode} 1 1 host").as_bytes(), &rest].concat();
            prop_assert_eq!(Record::parse(&bytes), None);
        }
    }
}
