//! The text of a hold: `dlock:<owner><state><fence>:<granted at>:<pid>:<host>`, then a tab and the note if
//! there is one, then a new line and the value if there is one.

use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::backend::{KeepAs, Owner};
use crate::{HoldState, Holder, Process};

const ESCAPED_IN_NOTES: &AsciiSet = &CONTROLS.add(b'%');
const MAGIC: &str = "dlock:";

/// How a hold's text starts while nobody waits for it.
pub(super) fn id(owner: Owner) -> [u8; 39] {
    let mut id = [b'='; 39];
    id[..MAGIC.len()].copy_from_slice(MAGIC.as_bytes());
    id[MAGIC.len()..38].copy_from_slice(&owner.to_hex());
    id
}

pub(in crate::backend::redis) fn describe(process: &Process) -> String {
    format!(
        "{}:{}",
        process.pid,
        process.host.replace(['\n', '\t'], " ")
    )
}

/// Adds what follows a hold's fence and time. `process` is from [`describe`].
pub(super) fn write_holder(
    process: &str,
    note: Option<&str>,
    value: Option<&str>,
    text: &mut String,
) {
    text.push_str(process);
    if let Some(note) = note {
        text.push('\t');
        text.extend(utf8_percent_encode(note, ESCAPED_IN_NOTES));
    }
    if let Some(value) = value {
        text.extend(["\n", value]);
    }
}

/// The state of a released hold that keeps its key for this reason.
pub(super) fn state_for(reason: &KeepAs) -> char {
    match reason {
        KeepAs::MinHold => '-',
        KeepAs::Delay => '~',
        KeepAs::Value(_) => '*',
    }
}

/// Splits the 32 hex digits of an owner off the front of `bytes`.
pub(in crate::backend::redis) fn split_owner(bytes: &[u8]) -> Option<(Owner, &[u8])> {
    let (digits, rest) = bytes.split_at_checked(32)?;
    let id = u128::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    Some((Owner::from_u128(id), rest))
}

/// `None` for what dlock did not write. `now` is the server's time in milliseconds.
pub(super) fn parse(stored: &[u8], now: u64) -> Option<(Owner, Holder)> {
    let (owner, rest) = split_owner(stored.strip_prefix(MAGIC.as_bytes())?)?;
    let (state, details) = str::from_utf8(rest).ok()?.split_at_checked(1)?;
    let state = match state {
        "=" | "+" => HoldState::Live,
        "-" => HoldState::MinHold,
        "~" => HoldState::Delay,
        "!" => HoldState::Grace,
        "*" => HoldState::Done,
        _ => return None,
    };
    let (details, value) = split_off(details, '\n');
    let (details, note) = split_off(details, '\t');
    let mut fields = details.splitn(4, ':');
    let mut number = || fields.next()?.parse::<u64>().ok();
    let (fence, granted_at, pid) = (number(), number(), number());
    let process = pid.and_then(|pid| pid.try_into().ok()).zip(fields.next());
    let holder = Holder {
        id: Some(owner.to_string()),
        state,
        process: process.map(|(pid, host)| Process {
            host: host.into(),
            pid,
        }),
        fence,
        age: granted_at.map(|at| Duration::from_millis(now.saturating_sub(at))),
        value: value.map(str::to_owned),
        note: note.map(|note| percent_decode_str(note).decode_utf8_lossy().into_owned()),
        ..Holder::default()
    };
    Some((owner, holder))
}

pub(super) fn value_of(stored: &[u8]) -> Option<&str> {
    split_off(str::from_utf8(stored).ok()?, '\n').1
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    (text.split_once(separator)).map_or((text, None), |(before, after)| (before, Some(after)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_hold_reads_back_whatever_its_host_note_and_value(
            owner: u128, fence: u64, pid: u32, host in "[^\n\t]{0,20}",
            note in proptest::option::of("(?s)[.%0A\n\t:é]{0,20}"), value in proptest::option::of("(?s).{0,20}"),
        ) {
            let (owner, process) = (Owner::from_u128(owner), Process { host, pid });
            let mut details = format!("{fence}:1000:");
            write_holder(&describe(&process), note.as_deref(), value.as_deref(), &mut details);
            let stored = [&id(owner), details.as_bytes()].concat();
            let expected = Holder {
                id: Some(owner.to_string()),
                note,
                process: Some(process),
                fence: Some(fence),
                age: Some(Duration::from_millis(500)),
                value,
                ..Holder::default()
            };
            prop_assert_eq!(parse(&stored, 1500), Some((owner, expected)));
        }

        #[test]
        fn a_damaged_hold_never_names_another_owner(
            cut in 0..60usize, noise in proptest::collection::vec(any::<u8>(), 0..8), now: u64,
        ) {
            let owner = Owner::from_u128(u128::MAX / 7);
            let mut stored = [&id(owner)[..], b"17:99999999:42:some-host"].concat();
            stored.truncate(cut);
            stored.extend(noise);
            prop_assert!(parse(&stored, now).is_none_or(|(read, _)| read == owner));
        }
    }
}
