//! Keys as parts of stored names. Both stores give `/` a meaning, and ZooKeeper refuses many characters.

use percent_encoding::{percent_decode_str, percent_encode_byte};

/// Writes `%`, `/` and whatever ZooKeeper refuses as `%XX`, for each UTF-8 byte.
///
/// It works character by character, so a key's prefix gives a prefix of its name.
pub(super) fn escape(text: &str) -> String {
    let mut name = String::with_capacity(text.len());
    for character in text.chars() {
        match matches!(character, '%' | '/') || is_refused(character) {
            true => name.extend(
                character
                    .encode_utf8(&mut [0; 4])
                    .bytes()
                    .map(percent_encode_byte),
            ),
            false => name.push(character),
        }
    }
    name
}

/// The text that [`escape`] turns into `name`, if there is one.
pub(super) fn unescape(name: &str) -> Option<String> {
    let text = percent_decode_str(name).decode_utf8().ok()?;
    (escape(&text) == name).then(|| text.into_owned())
}

/// The server checks UTF-16 units, so it refuses all beyond the basic plane too.
pub(super) fn is_refused(character: char) -> bool {
    character.is_control() || matches!(character, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Short keys over few characters, so that near misses are common, and any others.
    pub const KEYS: &str = "[a/%2Ff.5E\0]{1,4}|(?s).{1,20}";

    pub fn seeded() -> ProptestConfig {
        ProptestConfig {
            rng_seed: RngSeed::Fixed(5),
            failure_persistence: None,
            ..ProptestConfig::default()
        }
    }

    #[test]
    fn an_ordinary_key_stays_readable() {
        assert_eq!(escape("order:42 caf\u{e9}.v2"), "order:42 caf\u{e9}.v2");
        assert_eq!(escape("a/b%\0\u{1f512}"), "a%2Fb%25%00%F0%9F%94%92");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_name_gives_its_key_back_so_none_collide(key in KEYS) {
            let name = escape(&key);
            prop_assert!(!name.contains('/') && !name.contains(is_refused));
            prop_assert_eq!(unescape(&name), Some(key));
        }

        #[test]
        fn a_prefix_stays_a_prefix(start in KEYS, end in KEYS) {
            prop_assert_eq!(escape(&format!("{start}{end}")), escape(&start) + &escape(&end));
        }

        #[test]
        fn no_second_name_reads_as_the_same_key(name in KEYS) {
            prop_assert!(unescape(&name).is_none_or(|key| escape(&key) == name));
        }
    }
}
