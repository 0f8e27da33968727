//! Writing commands.

/// A command and its arguments. Each goes with its length, so it can hold any bytes.
#[derive(Default)]
pub(in crate::backend::redis) struct Command {
    count: usize,
    encoded: Vec<u8>,
}

pub(in crate::backend::redis) fn command(words: &[&str]) -> Command {
    let mut command = Command::default();
    for word in words {
        command.arg(word);
    }
    command
}

impl Command {
    pub fn with_capacity(bytes: usize) -> Self {
        let encoded = Vec::with_capacity(bytes);
        Self { count: 0, encoded }
    }

    pub fn arg(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.joined(bytes.as_ref(), &[])
    }

    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.arg(itoa::Buffer::new().format(number))
    }

    /// Adds one argument that is given in two parts.
    pub fn joined(&mut self, start: &[u8], end: &[u8]) -> &mut Self {
        self.count += 1;
        write_header(b'$', start.len() + end.len(), &mut self.encoded);
        self.encoded.extend_from_slice(start);
        self.encoded.extend_from_slice(end);
        self.encoded.extend_from_slice(b"\r\n");
        self
    }

    pub fn write_to(&self, output: &mut Vec<u8>) {
        write_header(b'*', self.count, output);
        output.extend_from_slice(&self.encoded);
    }
}

fn write_header(kind: u8, length: usize, output: &mut Vec<u8>) {
    let digit = |number: usize| b'0' + number as u8;
    match length {
        0..10 => output.extend_from_slice(&[kind, digit(length), b'\r', b'\n']),
        10..100 => {
            output.extend_from_slice(&[kind, digit(length / 10), digit(length % 10), b'\r', b'\n'])
        }
        _ => {
            output.push(kind);
            output.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
            output.extend_from_slice(b"\r\n");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_cannot_end_early_or_start_a_command() {
        let mut set = command(&["SET", ""]);
        set.joined(b"a\r\n", b"*1\r\n\xff").number(-12);
        let mut output = Vec::new();
        set.write_to(&mut output);
        let expected = b"*4\r\n$3\r\nSET\r\n$0\r\n\r\n$8\r\na\r\n*1\r\n\xff\r\n$3\r\n-12\r\n";
        assert_eq!(output, expected);
    }

    #[test]
    fn lengths_are_written_in_decimal() {
        for length in 0..1100 {
            let mut output = Vec::new();
            write_header(b'$', length, &mut output);
            assert_eq!(output, format!("${length}\r\n").as_bytes());
        }
    }
}
