//! The name of a key's Lease.

use sha2::{Digest, Sha256};

/// Ends the names that dlock makes up. No key that ends so keeps its name, so the two kinds never meet.
const SUFFIX: &str = ".dlock";

const MAX_NAME_BYTES: usize = 253;
const MAX_NAMESPACE_BYTES: usize = 63;
const MAX_HINT_BYTES: usize = 40;
const HASH_BYTES: usize = 20;

/// The key itself if that is a legal name. Otherwise its first letters and digits, and its hash.
pub fn lease_name(key: &str) -> String {
    if key.is_empty() {
        return format!("fences{SUFFIX}");
    }
    if key.len() <= MAX_NAME_BYTES && key.split('.').all(is_label) && !key.ends_with(SUFFIX) {
        return key.into();
    }
    let words = key.split(|c: char| !c.is_ascii_alphanumeric());
    let words = words.filter(|word| !word.is_empty());
    let mut name: String = words.map(|word| word.to_ascii_lowercase() + "-").collect();
    name.truncate(MAX_HINT_BYTES);
    if !name.is_empty() && !name.ends_with('-') {
        name.push('-');
    }
    let hash = Sha256::digest(key);
    name.extend(hash[..HASH_BYTES].iter().map(|byte| format!("{byte:02x}")));
    name + SUFFIX
}

pub fn is_namespace(name: &str) -> bool {
    name.len() <= MAX_NAMESPACE_BYTES && is_label(name)
}

fn is_label(label: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    label.bytes().all(is_allowed) && !label.is_empty() && label.trim_matches('-') == label
}
