//! Values as text that cannot drive a terminal.

use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use comfy_table::{Table, presets::NOTHING};
use omnibox::Record;
use serde::Serialize;
use serde_json::json;

/// Controls, and the marks that reorder or break a line.
fn is_unsafe(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, escaped: impl Fn(char) -> String) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, letter| {
        if is_unsafe(letter) {
            safe += &escaped(letter)
        } else {
            safe.push(letter)
        }
        safe
    })
}

pub(crate) fn safe(text: &str) -> String {
    escape(text, |letter| letter.escape_default().to_string())
}

/// On one line. JSON itself escapes only the ASCII controls.
pub(crate) fn json(value: &impl Serialize) -> String {
    escape(&json!(value).to_string(), |letter| format!("\\u{:04x}", u32::from(letter)))
}

/// Text as it is, and other bytes as `0x` and their hexadecimal.
pub(crate) fn bytes(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| format!("0x{}", hex::encode(bytes)), Into::into)
}

pub(crate) fn key(record: &Record) -> String {
    record.key().map_or("-".into(), bytes)
}

/// For a cell of a table.
pub(crate) fn cut(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

pub(crate) fn time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// In its two greatest units, as in `3h 12m`.
pub(crate) fn span(span: Duration) -> String {
    let all = humantime::format_duration(Duration::from_secs(span.as_secs())).to_string();
    all.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

pub(crate) fn between(earlier: DateTime<Utc>, later: DateTime<Utc>) -> String {
    span((later - earlier).to_std().unwrap_or_default())
}

/// As in `1 event` and `2 events`.
pub(crate) fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let mut table = Table::new();
    table
        .load_style(NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| safe(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}
