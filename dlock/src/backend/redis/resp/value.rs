//! Replies, and the Rust types that they can be read as.

use std::collections::HashMap;

use crate::backend::StoreError;
use crate::backend::redis::errors;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::backend::redis) enum Value {
    Nil,
    Int(i64),
    /// A simple or a bulk string.
    Bytes(Vec<u8>),
    Error(String),
    Array(Vec<Value>),
}

pub(in crate::backend::redis) fn parse<T: FromValue>(reply: Value) -> Result<T, StoreError> {
    T::from_value(reply).ok_or_else(errors::unexpected_reply)
}

pub(in crate::backend::redis) trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

impl FromValue for Value {
    fn from_value(value: Value) -> Option<Self> {
        Some(value)
    }
}

/// Redis gives some numbers as text, such as cursors and Sentinel's ports.
macro_rules! from_number {
    ($($number:ty),+) => {$(
        impl FromValue for $number {
            fn from_value(value: Value) -> Option<Self> {
                match value {
                    Value::Int(number) => number.try_into().ok(),
                    text => String::from_value(text)?.parse().ok(),
                }
            }
        }
    )+};
}

from_number!(i64, u16, u32, u64, usize);

impl FromValue for bool {
    fn from_value(value: Value) -> Option<Self> {
        i64::from_value(value).map(|number| number != 0)
    }
}

impl FromValue for Vec<u8> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}

impl FromValue for String {
    fn from_value(value: Value) -> Option<Self> {
        Self::from_utf8(Vec::from_value(value)?).ok()
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Nil => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Array(items) => items.into_iter().map(T::from_value).collect(),
            _ => None,
        }
    }
}

impl<A: FromValue, B: FromValue> FromValue for (A, B) {
    fn from_value(value: Value) -> Option<Self> {
        let [first, second] = Vec::<Value>::from_value(value)?.try_into().ok()?;
        A::from_value(first).zip(B::from_value(second))
    }
}

/// From names and values by turns.
impl FromValue for HashMap<String, String> {
    fn from_value(value: Value) -> Option<Self> {
        let mut words = Vec::<String>::from_value(value)?.into_iter();
        Some(std::iter::from_fn(|| words.next().zip(words.next())).collect())
    }
}
