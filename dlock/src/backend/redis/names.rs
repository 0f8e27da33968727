//! What keys and channels are called, and which cluster slots they fall in.
//!
//! A lock's name is the prefix and its key. Every other name has the byte 0xFF after the prefix, which
//! no UTF-8 key can put there.

use crc::{CRC_16_XMODEM, Crc};
use once_cell::sync::OnceCell;

pub(super) const SLOTS: usize = 16384;

static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);
/// The tags for every prefix without a brace, since only a brace lets a prefix affect a slot.
static COMMON_TAGS: OnceCell<Vec<u32>> = OnceCell::new();

pub(super) struct Names {
    prefix: String,
    tags: OnceCell<Vec<u32>>,
}

impl Names {
    pub fn new(prefix: String) -> Self {
        let tags = OnceCell::new();
        Self { prefix, tags }
    }

    /// Replaces `name` with the name of this key's lock.
    pub fn write_lock(&self, key: &str, name: &mut Vec<u8>) {
        name.clear();
        name.extend_from_slice(self.prefix.as_bytes());
        name.extend_from_slice(key.as_bytes());
    }

    /// The reverse of [`write_lock`](Self::write_lock).
    pub fn key_of<'a>(&self, name: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(name.strip_prefix(self.prefix.as_bytes())?).ok()
    }

    /// The `SCAN` pattern for the keys that start with `start`.
    pub fn pattern(&self, start: &str) -> Vec<u8> {
        let mut pattern = Vec::new();
        for byte in self.prefix.bytes().chain(start.bytes()) {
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
        [self.prefix.as_bytes(), b"\xff", node_id.as_bytes()].concat()
    }

    /// Replaces `stem` with a start for auxiliary keys that puts them in the slot of a lock's name.
    pub fn write_slot_stem(&self, slot: usize, stem: &mut Vec<u8>) {
        self.write_tagged(self.tags()[slot], stem);
    }

    /// For each slot, a number whose tag leads there. The first call is slow.
    pub fn tags(&self) -> &[u32] {
        let tags = match self.prefix.contains('{') {
            true => &self.tags,
            false => &COMMON_TAGS,
        };
        tags.get_or_init(|| self.find_tags())
    }

    /// The channel or counter of this `kind` that Redisson keeps beside a lock.
    pub fn redisson(&self, kind: &str, key: &str) -> String {
        let name = format!("{}{key}", self.prefix);
        match name.contains('{') {
            true => format!("{kind}:{name}"),
            false => format!("{kind}:{{{name}}}"),
        }
    }

    fn find_tags(&self) -> Vec<u32> {
        let mut tags = vec![0; SLOTS];
        // A tag in the prefix decides the slot of every name.
        let mut missing = tag_of(self.prefix.as_bytes()).map_or(SLOTS, |_| 0);
        let (mut tag, mut stem) = (0, Vec::new());
        while missing > 0 {
            tag += 1;
            self.write_tagged(tag, &mut stem);
            let found = &mut tags[slot_of(&stem)];
            if *found == 0 {
                *found = tag;
                missing -= 1;
            }
        }
        tags
    }

    fn write_tagged(&self, tag: u32, stem: &mut Vec<u8>) {
        // After an empty pair of braces no tag counts, so such a prefix is cut short.
        let prefix = match self.prefix.split_once('{') {
            Some((before, after)) if after.starts_with('}') => before,
            _ => &self.prefix,
        };
        stem.clear();
        stem.extend_from_slice(prefix.as_bytes());
        stem.extend_from_slice(b"\xff{");
        stem.extend_from_slice(itoa::Buffer::new().format(tag).as_bytes());
        stem.push(b'}');
    }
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
