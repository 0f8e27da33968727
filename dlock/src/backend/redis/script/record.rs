//! The text of a hold: `dlock:<owner><state><fence>:<granted at>:<pid>:<host>`, and for a leader a new
//! line and its value.

use std::time::Duration;

use crate::backend::Owner;
use crate::{Holder, Process};

const MAGIC: &str = "dlock:";

/// How a hold's text starts while nobody waits for it.
pub(super) fn id(owner: Owner) -> [u8; 39] {
    let mut id = [b'='; 39];
    id[..MAGIC.len()].copy_from_slice(MAGIC.as_bytes());
    id[MAGIC.len()..38].copy_from_slice(&owner.to_hex());
    id
}

pub(in crate::backend::redis) fn describe(process: &Process) -> String {
    format!("{}:{}", process.pid, process.host.replace('\n', " "))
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
    let details = str::from_utf8(rest).ok()?.strip_prefix(['=', '+', '-'])?;
    let (details, value) = match details.split_once('\n') {
        Some((details, value)) => (details, Some(value.to_owned())),
        None => (details, None),
    };
    let mut fields = details.splitn(4, ':');
    let fence = fields.next()?.parse().ok()?;
    let granted_at = fields.next()?.parse().ok()?;
    let pid = fields.next()?.parse().ok()?;
    let host = fields.next()?.to_owned();
    let holder = Holder {
        process: Some(Process { host, pid }),
        fence: Some(fence),
        age: Some(Duration::from_millis(now.saturating_sub(granted_at))),
        value,
        ..Holder::default()
    };
    Some((owner, holder))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_hold_reads_back_whatever_its_host_and_value(
            owner: u128, fence: u64, pid: u32, host in "[^\n]{0,20}", value in proptest::option::of("(?s).{0,20}"),
        ) {
            let (owner, process) = (Owner::from_u128(owner), Process { host, pid });
            let tail = value.as_ref().map_or(String::new(), |value| format!("\n{value}"));
            let details = format!("{fence}:1000:{}{tail}", describe(&process));
            let stored = [&id(owner), details.as_bytes()].concat();
            let expected = Holder {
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
