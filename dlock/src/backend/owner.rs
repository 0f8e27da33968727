//! The identity of one entry in a store.

use std::fmt;

/// Names one attempt to hold one key, and the hold that comes of it. It is never used again.
///
/// It displays as 32 lowercase hex digits, of which the first 16 are [`client`](Self::client).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Owner {
    client: u64,
    serial: u64,
}

impl Owner {
    pub(crate) const fn new(client: u64, serial: u64) -> Self {
        Self { client, serial }
    }

    /// The random id of the client that made this owner.
    pub fn client(self) -> u64 {
        self.client
    }

    pub(crate) fn serial(self) -> u64 {
        self.serial
    }

    /// The whole id as a number.
    pub fn to_u128(self) -> u128 {
        u128::from(self.client) << 64 | u128::from(self.serial)
    }

    /// The reverse of [`to_u128`](Self::to_u128).
    pub fn from_u128(id: u128) -> Self {
        Self::new((id >> 64) as u64, id as u64)
    }

    /// The displayed form, without allocating.
    pub fn to_hex(self) -> [u8; 32] {
        let mut hex = [0; 32];
        for (pair, byte) in hex.chunks_exact_mut(2).zip(self.to_u128().to_be_bytes()) {
            let digits =
                [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
            pair.copy_from_slice(&digits);
        }
        hex
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.to_u128())
    }
}
