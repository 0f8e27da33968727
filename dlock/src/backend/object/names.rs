//! The name and the body of a key's object.

use object_store::path::Path;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

/// With the hash, well within the 255 bytes that servers on a file system allow.
const STEM_BYTES: usize = 100;
const SUFFIX: &str = ".lock";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// The readable start of a name. That of a key's prefix is a prefix of the key's.
pub fn stem(key: &str) -> String {
    let plain = |byte: u8| match byte.is_ascii_alphanumeric() || byte == b'-' {
        true => char::from(byte),
        false => '_',
    };
    key.bytes().take(STEM_BYTES).map(plain).collect()
}

pub fn object(key: &str) -> String {
    let hash = Sha256::digest(key);
    let hash: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{}_{hash}{SUFFIX}", stem(key))
}

/// Other objects in the folder may be large, and are not read.
pub fn is_object(path: &Path) -> bool {
    path.as_ref().ends_with(SUFFIX)
}

pub fn body(key: &str, text: &str) -> String {
    format!("{}\n{text}", utf8_percent_encode(key, ESCAPED))
}

/// The key and the record's text.
pub fn split_body(body: &str) -> Option<(String, &str)> {
    let (key, text) = body.split_once('\n')?;
    Some((percent_decode_str(key).decode_utf8().ok()?.into(), text))
}
