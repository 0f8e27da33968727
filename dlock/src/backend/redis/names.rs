//! What keys and channels are called, and which cluster slots they fall in.
//!
//! A lock's name is the prefix and its key. Every other name has the byte 0xFF after the prefix, which
//! no UTF-8 key can put there.

use crc::{CRC_16_XMODEM, Crc};
use once_cell::sync::OnceCell;

use super::resp::Command;

const SLOTS: usize = 16384;

static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

pub(super) struct Names {
    prefix: String,
    /// Takes the prefix's place on a server that keeps a script to one slot.
    tagged_prefix: OnceCell<String>,
    /// An auxiliary key of a cluster, up to the last two bytes of its hash tag.
    tag_start: Vec<u8>,
    /// The checksum of as much of the tag.
    tag_state: u16,
}

impl Names {
    pub fn new(prefix: String) -> Self {
        // After an empty pair of braces no tag counts, so such a prefix is cut short.
        let kept = match prefix.split_once('{') {
            Some((before, after)) if after.starts_with('}') => before,
            _ => &prefix,
        };
        let tag_start = [kept.as_bytes(), b"\xff{"].concat();
        let tag = tag_start.splitn(2, |&byte| byte == b'{').last();
        Self {
            tag_state: CRC.checksum(tag.unwrap_or_default()),
            tag_start,
            prefix,
            tagged_prefix: OnceCell::new(),
        }
    }

    /// Whether the prefix puts all names in one slot.
    pub fn has_hash_tag(&self) -> bool {
        tag_of(self.prefix().as_bytes()).is_some()
    }

    /// From now on, puts all names in one slot.
    pub fn confine_to_one_slot(&self) {
        if !self.has_hash_tag() {
            let _ = self.tagged_prefix.set(format!("{}{{dlock}}", self.prefix));
        }
    }

    fn prefix(&self) -> &str {
        self.tagged_prefix.get().unwrap_or(&self.prefix)
    }

    /// Replaces `name` with the name of this key's lock.
    pub fn write_lock(&self, key: &str, name: &mut Vec<u8>) {
        name.clear();
        name.extend_from_slice(self.prefix().as_bytes());
        name.extend_from_slice(key.as_bytes());
    }

    /// Adds the name of this key's lock to a command.
    pub fn add_lock(&self, key: &str, command: &mut Command) {
        command.joined(self.prefix().as_bytes(), key.as_bytes());
    }

    /// The reverse of [`write_lock`](Self::write_lock).
    pub fn key_of<'a>(&self, name: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(name.strip_prefix(self.prefix().as_bytes())?).ok()
    }

    /// The `SCAN` pattern for the keys that start with `start`.
    pub fn pattern(&self, start: &str) -> Vec<u8> {
        let mut pattern = Vec::new();
        for byte in self.prefix().bytes().chain(start.bytes()) {
            if b"*?[]\\".contains(&byte) {
                pattern.push(b'\\');
            }
            pattern.push(byte);
        }
        pattern.push(b'*');
        pattern
    }

    /// What auxiliary names start with. A cluster passes each message to every node, so there the
    /// node's id keeps a client from hearing it more than once.
    pub fn stem(&self, node_id: &str) -> Vec<u8> {
        [self.prefix().as_bytes(), b"\xff", node_id.as_bytes()].concat()
    }

    /// Replaces `stem` with a start for auxiliary keys that puts them in the slot of a lock's name.
    pub fn write_slot_stem(&self, slot: usize, stem: &mut Vec<u8>) {
        stem.clone_from(&self.tag_start);
        // A slot is 14 of a checksum's 16 bits, so four tags lead to it, and one at least has no brace.
        let checksums = (slot as u16..=u16::MAX).step_by(SLOTS);
        let mut tags = checksums.map(|sum| (invert_checksum(sum) ^ self.tag_state).to_be_bytes());
        stem.extend(tags.find(|tag| !tag.contains(&b'}')).unwrap_or_default());
        stem.push(b'}');
    }

    /// The name of a server's marker, or of the one that a node of a cluster keeps in `slot`.
    pub fn marker(&self, slot: Option<usize>) -> Vec<u8> {
        let mut name = self.stem("");
        if let Some(slot) = slot {
            self.write_slot_stem(slot, &mut name);
        }
        name.extend_from_slice(b"marker");
        name
    }

    /// The channel or counter of this `kind` that Redisson keeps beside a lock.
    pub fn redisson(&self, kind: &str, key: &str) -> String {
        let name = format!("{}{key}", self.prefix());
        match name.contains('{') {
            true => format!("{kind}:{name}"),
            false => format!("{kind}:{{{name}}}"),
        }
    }
}

/// The two bytes whose checksum this is.
fn invert_checksum(checksum: u16) -> u16 {
    (0..16).fold(checksum, |state, _| match state & 1 {
        0 => state >> 1,
        _ => (state ^ CRC_16_XMODEM.poly) >> 1 | 0x8000,
    })
}

pub(super) fn slot_of(name: &[u8]) -> usize {
    usize::from(CRC.checksum(tag_of(name).unwrap_or(name))) % SLOTS
}

fn tag_of(name: &[u8]) -> Option<&[u8]> {
    let rest = &name[name.iter().position(|&byte| byte == b'{')? + 1..];
    Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_the_cluster_specification() {
        assert_eq!(slot_of(b"123456789"), 0x31C3);
        assert_eq!(slot_of(b"a{123456789}{b}"), 0x31C3);
        assert_ne!(slot_of(b"{}{123456789}"), 0x31C3);
    }

    #[test]
    fn every_slot_has_a_stem() {
        let mut stem = Vec::new();
        for names in ["", "lock:", "odd{", "odd{}"].map(|prefix| Names::new(prefix.into())) {
            for slot in 0..SLOTS {
                names.write_slot_stem(slot, &mut stem);
                assert_eq!(slot_of(&stem), slot);
            }
        }
    }

    #[test]
    fn auxiliary_keys_share_the_slot_of_their_lock() {
        let (mut name, mut stem) = (Vec::new(), Vec::new());
        for prefix in ["lock:", "{app}:", "odd{", "odd{}", "}"] {
            let names = Names::new(prefix.into());
            for key in ["a", "{a}b", "}{", "{}", "{}{a}", "{", "}", "a}"] {
                names.write_lock(key, &mut name);
                names.write_slot_stem(slot_of(&name), &mut stem);
                stem.extend_from_slice(&name);
                assert_eq!(slot_of(&stem), slot_of(&name), "{prefix} {key}");
            }
        }
    }
}
