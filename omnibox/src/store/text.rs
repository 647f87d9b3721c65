//! Text that any store takes and any log can bear.

use std::fmt;

/// The most bytes of an error's text that are kept.
const MAX_ERROR: usize = 4096;

pub(crate) fn storable(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_ERROR)];
    kept.replace('\0', "\u{fffd}") + if kept.len() < text.len() { "…" } else { "" }
}

/// Writes the conditions of a filter that are set, or `none`.
pub(super) fn conditions<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    none: &str,
    all: [Option<String>; N],
) -> fmt::Result {
    let set: Vec<_> = all.into_iter().flatten().collect();
    if set.is_empty() { f.write_str(none) } else { f.write_str(&set.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_text_is_cut_between_characters_and_loses_its_nuls() {
        let text = storable(&format!("a\0b{}", "é".repeat(1 << 20)));
        assert!(text.starts_with("a\u{fffd}bé") && text.ends_with("é…") && text.len() < MAX_ERROR + 8);
    }
}
