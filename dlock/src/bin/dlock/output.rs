//! Writes text that came from a store, and so may hold anything, without letting it drive a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;

use crate::failure::Failure;

/// Writes to standard output. A reader that has left, such as `head`, is no failure.
pub fn print(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::Output(error)),
        _ => Ok(()),
    }
}

/// Writes one line to standard error, in one piece, since many processes may share it.
pub fn note(message: impl Display) {
    let line = format!("dlock: {}\n", printable(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// A sentence, with its control characters escaped.
pub fn printable(sentence: &str) -> String {
    replace_controls(sentence, |control| control.escape_default().collect())
}

/// A name, escaped so that different names look different.
pub fn escaped(name: &str) -> String {
    let escaped = name.escape_debug().to_string();
    escaped.replace("\\'", "'").replace("\\\"", "\"")
}

/// One line of JSON.
pub fn json(value: &impl Serialize) -> String {
    let text = serde_json::to_string(value).expect("the reports hold only plain data");
    replace_controls(&text, |control| format!("\\u{:04x}", u32::from(control))) + "\n"
}

fn replace_controls(text: &str, escape: fn(char) -> String) -> String {
    let mut replaced = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders_text = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders_text {
            replaced.push_str(&escape(character));
        } else {
            replaced.push(character);
        }
    }
    replaced
}

/// A duration in whole seconds, or in milliseconds if it is shorter than one.
pub fn rounded(duration: Duration) -> String {
    let rounded = match duration.as_secs() {
        0 => Duration::from_millis(duration.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(rounded)
        .to_string()
        .replace(' ', "")
}

/// Rows in aligned columns, under a heading.
pub fn table<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> String {
    // One long key must not pad every other row.
    const WIDEST: usize = 60;

    let rows: Vec<_> = [heading.map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let lengths = rows.iter().map(|row| row[column].chars().count());
        lengths
            .filter(|length| *length <= WIDEST)
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths);
        let padded: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        format!("{}\n", padded.trim_end())
    };
    rows.iter().map(line).collect()
}
