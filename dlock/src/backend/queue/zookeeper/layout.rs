//! The paths of nodes in ZooKeeper.

use percent_encoding::{percent_decode_str, percent_encode_byte};

use crate::Mode;
use crate::backend::Owner;
use crate::backend::queue::Result;
use crate::backend::queue::entry::{Entry, EntryId, mode_word, parse_mode, parse_owner};
use crate::backend::queue::names::{escape, is_refused};
use crate::backend::queue::settings::invalid;

const SEQUENCE_DIGITS: usize = 10;
/// The rank of a child with no sequence number. Nobody knows when it came, so it goes first.
pub(super) const UNRANKED: i64 = -1;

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
        let id = owner.to_string();
        let uuid = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
        match mode {
            Mode::Exclusive => format!("{}/_c_{uuid}-lock-", self.queue(key)),
            _ => format!("{}/_c_{uuid}-{}-lock-", self.queue(key), mode_word(mode)),
        }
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
    let (rank, start) = sequence(&name).unwrap_or((UNRANKED, ""));
    let (owner, mode) = contender(start).unzip();
    Entry {
        id: EntryId {
            rank,
            name: name.into(),
        },
        owner,
        mode: mode.unwrap_or_default(),
        ..Entry::default()
    }
}

/// Whether `name` was made for `owner`, whatever number the server gave it.
pub(super) fn is_named_after(name: &str, owner: Owner) -> bool {
    uuid(name).is_some_and(|(named, _)| named == owner)
}

fn sequence(name: &str) -> Option<(i64, &str)> {
    let (start, digits) = name.split_at_checked(name.len().checked_sub(SEQUENCE_DIGITS)?)?;
    // A counter that has overflowed is negative.
    let sound = digits.bytes().all(|byte| byte.is_ascii_digit()) && !start.ends_with("--");
    Some((digits.parse().ok().filter(|_| sound)?, start))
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
    use crate::backend::queue::names::tests::{KEYS, seeded};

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
    fn a_number_that_has_overflowed_has_no_rank() {
        for number in ["-2147483648", "-000000001"] {
            assert_eq!(entry(format!("x-lock-{number}")).id.rank, UNRANKED);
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
        fn an_entrys_name_gives_its_owner_and_mode(id: u128, permits in 0..4u32, number in 0..i32::MAX) {
            let mode = match permits {
                0 => Mode::Exclusive,
                1 => Mode::Shared,
                _ => Mode::Counted { permits },
            };
            let owner = Owner::from_u128(id);
            let path = Layout::new("", "").unwrap().new_entry("k", owner, mode);
            let entry = entry(format!("{}{number:010}", &path["/k/".len()..]));
            prop_assert_eq!((entry.owner, entry.mode, entry.id.rank), (Some(owner), mode, number.into()));
        }

        #[test]
        fn any_other_child_is_exclusive(name in "(_c_)?(?s).{0,50}(-read-lock-)?[0-9]{0,11}") {
            let entry = entry(name);
            prop_assert_eq!((entry.owner, entry.mode), (None, Mode::Exclusive));
        }
    }
}
