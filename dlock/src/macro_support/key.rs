//! Builds keys from values.

use std::fmt::{self, Display, Write};

use smallvec::SmallVec;

/// A key being built. Most fit on the stack, so the lock's own copy is their only allocation.
#[derive(Default)]
pub struct KeyText(SmallVec<[u8; 128]>);

impl KeyText {
    /// Appends `text`.
    #[inline]
    pub fn push_str(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    /// All that has been appended.
    #[inline]
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("only whole strings are appended")
    }
}

impl Write for KeyText {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push_str(text);
        Ok(())
    }
}

/// A value that a placeholder can name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a lock key",
    label = "a value here does not implement `Display`",
    note = "implement `Display` for it, or name one of its fields, as in `<order.id>`",
    note = "to lock each item of a collection, write `keys = ..`"
)]
pub trait KeyPart {
    /// Appends this value's text.
    fn append_to(&self, key: &mut KeyText);
}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> KeyPart for T {
    #[inline]
    fn append_to(&self, key: &mut KeyText) {
        // As `to_string` does: going on would lock a key that is cut short.
        write!(key, "{self}").expect("a `Display` implementation in a lock key returned an error");
    }
}

/// The text of each value in `keys = ..`.
pub fn key_texts(keys: impl IntoIterator<Item: KeyPart>) -> impl Iterator<Item: AsRef<str>> {
    keys.into_iter().map(|key| {
        let mut text = KeyText::default();
        key.append_to(&mut text);
        text
    })
}

impl AsRef<str> for KeyText {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}
