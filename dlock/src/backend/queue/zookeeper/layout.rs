//! The paths of nodes in ZooKeeper.

use percent_encoding::{percent_decode_str, percent_encode_byte};

use crate::backend::Owner;
use crate::backend::queue::Result;
use crate::backend::queue::entry::{Entry, EntryId, parse_owner};
use crate::backend::queue::names::{escape, is_refused};
use crate::backend::queue::record::{Record, mode_word, parse_mode, parse_state, state_word};
use crate::backend::queue::settings::invalid;
use crate::{HoldState, Mode};

const SEQUENCE_DIGITS: usize = 10;
/// The rank of a child with no sequence number. It is a stand-in, or nobody knows when it came, so it goes first.
const UNRANKED: i64 = -1;
/// The rank of every child that is made once its parent's counter has run out.
pub(super) const SATURATED: i64 = i32::MAX as i64;

pub(super) struct Layout {
    /// The node above all queues, with no trailing slash, so empty for the root.
    folder: String,
    /// What the name of each queue's node starts with.
    stem: String,
}

impl Layout {
    pub fn new(chroot: &str, prefix: &str) -> Result<Self> {
        let path = format!("{chroot}/{}", prefix.strip_prefix('/').unwrap_or(prefix));
        let (folder, stem) = path.rsplit_once('/').unwrap_or_default();
        let bad_step = |step| matches!(step, "" | "." | "..");
        if path.contains(is_refused) || folder.split('/').skip(1).any(bad_step) {
            return Err(invalid(
                "has a path or prefix that ZooKeeper refuses: it has `//`, `.` or `..` as a step, \
                 or a control or other special character",
            ));
        }
        let (folder, stem) = (folder.into(), stem.into());
        Ok(Self { folder, stem })
    }

    pub fn folder(&self) -> &str {
        if self.folder.is_empty() {
            "/"
        } else {
            &self.folder
        }
    }

    pub fn queue(&self, key: &str) -> String {
        format!("{}/{}", self.folder, self.name(key))
    }

    pub fn entry(&self, key: &str, name: &[u8]) -> String {
        format!("{}/{}", self.queue(key), String::from_utf8_lossy(name))
    }

    /// The path to which the server adds a sequence number. Curator sorts by what follows `lock-`.
    pub fn new_entry(&self, key: &str, owner: Owner, mode: Mode) -> String {
        let start = self.entry_start(key, owner);
        match mode {
            Mode::Exclusive => format!("{start}-lock-"),
            _ => format!("{start}-{}-lock-", mode_word(mode)),
        }
    }

    /// The path of a stand-in. With no number, it goes first for Curator and for 0.1.0 too.
    pub fn stand_in(&self, key: &str, owner: Owner, record: &Record) -> String {
        let (start, state) = (self.entry_start(key, owner), state_word(record.state));
        format!(
            "{start}-{}.{}-lock-",
            mode_word(record.mode),
            state.unwrap_or_default()
        )
    }

    fn entry_start(&self, key: &str, owner: Owner) -> String {
        let id = owner.to_string();
        let uuid = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
        format!("{}/_c_{uuid}", self.queue(key))
    }

    /// A path beside the queues that is no key's.
    pub fn private(&self, name: &str) -> String {
        format!("{}/{}%{name}", self.folder, self.stem)
    }

    /// The key whose queue is the folder's child `name`.
    pub fn key_of(&self, name: &str) -> Option<String> {
        let rest = name.strip_prefix(&self.stem)?;
        let key = percent_decode_str(rest).decode_utf8().ok()?;
        (!key.is_empty() && self.name(&key) == name).then(|| key.into())
    }

    fn name(&self, key: &str) -> String {
        let name = format!("{}{}", self.stem, escape(key));
        let reserved =
            matches!(&*name, "." | "..") || (self.folder.is_empty() && name == "zookeeper");
        match key.as_bytes().first() {
            Some(&first) if reserved => {
                [&self.stem, percent_encode_byte(first), &key[1..]].concat()
            }
            _ => name,
        }
    }
}

pub(super) fn entries(children: Vec<String>) -> Vec<Entry> {
    let mut entries: Vec<_> = children.into_iter().map(entry).collect();
    Entry::sort(&mut entries);
    entries
}

pub(super) fn entry(name: String) -> Entry {
    let mut entry = Entry::default();
    let mut rank = UNRANKED;
    if let Some((owner, mode, state)) = stand_in(&name) {
        (entry.owner, entry.mode, entry.state) = (Some(owner), mode, state);
    } else if let Some((number, start)) = sequence(&name) {
        rank = number;
        if let Some((owner, mode)) = contender(start) {
            (entry.owner, entry.mode) = (Some(owner), mode);
        }
    }
    let name = name.into();
    entry.id = EntryId { rank, name };
    entry
}

/// A child's rank, and the name before its number.
fn sequence(name: &str) -> Option<(i64, &str)> {
    let is_number = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit());
    // A counter that has run out stays at its limit, but turns negative while several writes are pending.
    if let Some((start, digits)) = name.rsplit_once("-lock--") {
        let start = &name[..start.len() + "-lock-".len()];
        return (is_number(digits) && uuid(start).is_some()).then_some((SATURATED, start));
    }
    let (start, digits) = name.split_at_checked(name.len().checked_sub(SEQUENCE_DIGITS)?)?;
    let number = digits.parse::<i32>().ok().filter(|_| is_number(digits))?;
    Some((number.into(), start))
}

fn stand_in(name: &str) -> Option<(Owner, Mode, HoldState)> {
    let (owner, rest) = uuid(name)?;
    let (mode, state) = rest
        .strip_prefix('-')?
        .strip_suffix("-lock-")?
        .split_once('.')?;
    Some((owner, parse_mode(mode)?, parse_state(state)?))
}

fn uuid(name: &str) -> Option<(Owner, &str)> {
    let (uuid, rest) = name.strip_prefix("_c_")?.split_at_checked(36)?;
    Some((parse_owner(uuid.replace('-', "").as_bytes())?, rest))
}

fn contender(start: &str) -> Option<(Owner, Mode)> {
    let (owner, rest) = uuid(start)?;
    match rest.strip_suffix("-lock-")? {
        "" => Some((owner, Mode::Exclusive)),
        mode => Some((owner, parse_mode(mode.strip_prefix('-')?)?)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Process;
    use crate::backend::Terms;
    use crate::backend::queue::names::tests::{KEYS, seeded};
    use crate::backend::queue::record::tests::modes;

    #[test]
    fn names_that_zookeeper_keeps_for_itself_are_avoided() {
        let layout = Layout::new("", "").unwrap();
        for (key, name) in [(".", "%2E"), ("..", "%2E."), ("zookeeper", "%7Aookeeper")] {
            assert_eq!(layout.queue(key), format!("/{name}"));
            assert_eq!(layout.key_of(name).as_deref(), Some(key));
            assert_eq!(layout.key_of(key), None);
        }
    }

    #[test]
    fn numbers_from_a_counter_that_has_run_out_have_one_rank() {
        let owner = Owner::from_u128(7);
        let path = Layout::new("", "")
            .unwrap()
            .new_entry("k", owner, Mode::Shared);
        for number in ["2147483647", "-2147483648", "-000000001"] {
            let entry = entry(format!("{}{number}", &path["/k/".len()..]));
            assert_eq!((entry.id.rank, entry.mode), (SATURATED, Mode::Shared));
            assert!(entry.is_live_for(owner));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_key_has_a_legal_node_of_its_own(prefix in "(a/)?[.a%]?", key in KEYS) {
            let layout = Layout::new("/app", &prefix).unwrap();
            let path = layout.queue(&key);
            let (folder, name) = path.rsplit_once('/').unwrap();
            prop_assert_eq!(folder, layout.folder());
            prop_assert!(!matches!(name, "" | "." | "..") && !name.contains(is_refused));
            prop_assert_eq!(layout.key_of(name), Some(key));
        }

        #[test]
        fn a_stand_ins_name_gives_its_state(id: u128, mode in modes(), forced: bool) {
            let (owner, span) = (Owner::from_u128(id), std::time::Duration::ZERO);
            let state = if forced { HoldState::Grace } else { HoldState::Delay };
            let record = Record::new(&Terms::new(mode, span), &Process::current()).ended(state, span);
            let path = Layout::new("", "").unwrap().stand_in("k", owner, &record);
            let entry = entry(path["/k/".len()..].into());
            prop_assert_eq!((entry.owner, entry.mode, entry.state, entry.id.rank), (Some(owner), mode, state, UNRANKED));
        }

        #[test]
        fn an_entrys_name_gives_its_owner_and_mode(id: u128, mode in modes(), number in 0..i32::MAX) {
            let owner = Owner::from_u128(id);
            let path = Layout::new("", "").unwrap().new_entry("k", owner, mode);
            let entry = entry(format!("{}{number:010}", &path["/k/".len()..]));
            prop_assert_eq!((entry.owner, entry.mode, entry.id.rank), (Some(owner), mode, number.into()));
        }

        #[test]
        fn any_other_child_is_exclusive(name in "(_c_)?(?s).{0,50}(-read-lock--?)?[0-9]{0,11}") {
            let entry = entry(name);
            prop_assert_eq!((entry.owner, entry.mode), (None, Mode::Exclusive));
        }
    }
}
