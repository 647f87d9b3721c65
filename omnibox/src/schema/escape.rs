//! Names of any spelling, as single words that suit a file name or a line of the lock file.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const STEP: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'=');
const WORD: &AsciiSet = &STEP.remove(b'.');

pub(super) fn word(name: &str) -> impl Display {
    utf8_percent_encode(name, WORD)
}

/// A word that holds no dot, for a step of a path.
pub(super) fn step(name: &str) -> impl Display {
    utf8_percent_encode(name, STEP)
}

pub(super) fn undo(word: &str) -> String {
    percent_decode_str(word).decode_utf8_lossy().into_owned()
}
