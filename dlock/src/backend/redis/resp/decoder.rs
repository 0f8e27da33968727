//! Reading replies, in whatever pieces they arrive.

use std::io;

use tokio_util::bytes::{Buf, BytesMut};
use tokio_util::codec::Decoder;

use super::Value;

/// Limits that no reply of Redis reaches. They stop another kind of server from filling the memory.
const LONGEST_LINE: usize = 1 << 20;
const LONGEST_STRING: usize = 512 << 20;
const DEEPEST_NESTING: usize = 16;
/// The most room that is made for an array's items before they have come.
const MOST_RESERVED: usize = 1024;

#[derive(Default)]
pub(in crate::backend::redis) struct ReplyDecoder {
    /// The arrays that have begun, outermost first, each with its full length.
    open: Vec<(Vec<Value>, usize)>,
}

enum Token {
    Whole(Value),
    ArrayStart(usize),
}

impl Decoder for ReplyDecoder {
    type Item = Value;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Value>> {
        while let Some((token, length)) = next_token(input)? {
            input.advance(length);
            match token {
                Token::Whole(value) => {
                    if let Some(reply) = self.add(value) {
                        return Ok(Some(reply));
                    }
                }
                Token::ArrayStart(_) if self.open.len() == DEEPEST_NESTING => return Err(garbled()),
                Token::ArrayStart(count) => {
                    let items = Vec::with_capacity(count.min(MOST_RESERVED));
                    self.open.push((items, count));
                }
            }
        }
        Ok(None)
    }
}

impl ReplyDecoder {
    /// Gives the reply that `value` completes, if it does.
    fn add(&mut self, mut value: Value) -> Option<Value> {
        while let Some((items, count)) = self.open.last_mut() {
            items.push(value);
            if items.len() < *count {
                return None;
            }
            value = Value::Array(self.open.pop()?.0);
        }
        Some(value)
    }
}

/// The token that `input` starts with and its length, once all of it is there.
fn next_token(input: &[u8]) -> io::Result<Option<(Token, usize)>> {
    let Some(line_end) = input.iter().position(|&byte| byte == b'\n') else {
        let may_go_on = input.len() < LONGEST_LINE;
        return may_go_on.then_some(None).ok_or_else(garbled);
    };
    let [kind, line @ .., b'\r'] = &input[..line_end] else {
        return Err(garbled());
    };
    let mut length = line_end + 1;
    let value = match (kind, line) {
        (b':', _) => Value::Int(number(line)?),
        (b'+', _) => Value::Bytes(line.to_vec()),
        // It may quote a name of ours, which is not UTF-8.
        (b'-', _) => Value::Error(String::from_utf8_lossy(line).into_owned()),
        (b'$' | b'*', b"-1") => Value::Nil,
        (b'*', b"0") => Value::Array(Vec::new()),
        (b'*', _) => return Ok(Some((Token::ArrayStart(size(line)?), length))),
        (b'$', _) => {
            let Some(string) = input.get(length..length + size(line)? + 2) else {
                return Ok(None);
            };
            length += string.len();
            Value::Bytes(string.strip_suffix(b"\r\n").ok_or_else(garbled)?.to_vec())
        }
        _ => return Err(garbled()),
    };
    Ok(Some((Token::Whole(value), length)))
}

fn number(digits: &[u8]) -> io::Result<i64> {
    let text = str::from_utf8(digits).ok();
    text.and_then(|text| text.parse().ok()).ok_or_else(garbled)
}

fn size(digits: &[u8]) -> io::Result<usize> {
    let size = usize::try_from(number(digits)?).ok();
    size.filter(|&size| size <= LONGEST_STRING)
        .ok_or_else(garbled)
}

fn garbled() -> io::Error {
    let message = "its reply is not in Redis's protocol";
    io::Error::new(io::ErrorKind::InvalidData, message)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decode_all<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> io::Result<Vec<Value>> {
        let (mut decoder, mut input) = (ReplyDecoder::default(), BytesMut::new());
        let mut replies = Vec::new();
        for piece in pieces {
            input.extend_from_slice(piece);
            while let Some(reply) = decoder.decode(&mut input)? {
                replies.push(reply);
            }
        }
        Ok(replies)
    }

    fn encode(value: &Value) -> Vec<u8> {
        match value {
            Value::Nil => b"$-1\r\n".into(),
            Value::Int(number) => format!(":{number}\r\n").into(),
            Value::Error(text) => format!("-{text}\r\n").into(),
            Value::Bytes(bytes) => {
                [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
            }
            Value::Array(items) => {
                let header = format!("*{}\r\n", items.len()).into_bytes();
                [header, items.iter().flat_map(encode).collect()].concat()
            }
        }
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Nil),
            any::<i64>().prop_map(Value::Int),
            "[^\r\n]{0,12}".prop_map(Value::Error),
            "[\r\n$*:1é]{0,12}".prop_map(|text| Value::Bytes(text.into())),
        ];
        leaf.prop_recursive(4, 32, 4, |item| vec(item, 0..4).prop_map(Value::Array))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn replies_read_the_same_however_they_are_cut(replies in vec(values(), 0..4), piece in 1..40usize) {
            let bytes: Vec<_> = replies.iter().flat_map(encode).collect();
            prop_assert_eq!(decode_all(bytes.chunks(piece))?, replies);
        }

        #[test]
        fn noise_reads_the_same_however_it_is_cut(noise in "([$*:+-]-?[0-9]{0,2}x?\r?\n?){0,12}") {
            let read = |piece| decode_all(noise.as_bytes().chunks(piece)).ok();
            prop_assert_eq!(read(1), read(usize::MAX));
        }
    }

    #[test]
    fn simple_strings_null_arrays_and_errors_that_are_not_utf8_are_read() {
        let replies = decode_all([&b"+OK\r\n*-1\r\n-NOPERM \xff\r\n"[..]].into_iter());
        let error = Value::Error("NOPERM \u{fffd}".into());
        let expected = [Value::Bytes(b"OK".into()), Value::Nil, error];
        assert_eq!(replies.unwrap(), expected);
    }

    #[test]
    fn what_redis_would_not_send_is_refused() {
        for garbage in [
            b"HTTP/1.1 400 Bad Request\r\n".to_vec(),
            b"$2\r\nabcd".to_vec(),
            b"$-2\r\n".to_vec(),
            b"$9223372036854775807\r\n".to_vec(),
            b"*1\r\n".repeat(DEEPEST_NESTING + 1),
            vec![b'+'; LONGEST_LINE],
        ] {
            assert!(decode_all(garbage.chunks(usize::MAX)).is_err());
        }
    }
}
