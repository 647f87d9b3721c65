//! An error as text that any store takes and any log can bear.

use std::error::Error;

/// The most bytes of an error's text that are kept.
const MAX_ERROR: usize = 4096;

pub(crate) fn storable(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_ERROR)];
    kept.replace('\0', "\u{fffd}") + if kept.len() < text.len() { "…" } else { "" }
}

/// An error and its causes, for the log.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    one_line(anyhow::Chain::new(error))
}

pub(super) fn one_line<'a>(causes: impl Iterator<Item = &'a (dyn Error + 'static)>) -> String {
    let mut texts: Vec<String> = causes.map(ToString::to_string).collect();
    // Many errors already print their source.
    texts.dedup_by(|cause, outer| outer.ends_with(cause.as_str()));
    texts.join(": ")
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
