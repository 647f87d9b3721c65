//! What can keep well-formed JSON from being decoded.

/// serde_json decodes no more arrays and objects inside each other.
pub(crate) const MAX_DEPTH: usize = 127;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Outline {
    pub depth: usize,
    /// Some object names a member twice, as when a flattened map has the key of a field.
    pub has_repeats: bool,
}

impl Outline {
    /// One pass, which leaps over strings.
    pub(crate) fn of(json: &str) -> Self {
        let (json, mut outline, mut at) = (json.as_bytes(), Self::default(), 0);
        // The names of the objects that are open, and where those of each begin.
        let (mut names, mut open, mut text) = (Vec::with_capacity(32), Vec::with_capacity(8), &json[..0]);
        while let Some(&byte) = json.get(at) {
            match byte {
                b'"' => {
                    let start = at;
                    at = end_of_string(json, at + 1);
                    text = &json[start..at];
                }
                b':' => names.push(text),
                b'{' | b'[' => {
                    open.push(names.len());
                    outline.depth = outline.depth.max(open.len());
                }
                b'}' | b']' => {
                    let first = open.pop().unwrap_or(0);
                    names[first..].sort_unstable_by(|one, other| {
                        one.len().cmp(&other.len()).then_with(|| one.cmp(other))
                    });
                    outline.has_repeats |= names[first..].array_windows().any(|[one, next]| one == next);
                    names.truncate(first);
                }
                _ => {}
            }
            at += 1;
        }
        outline
    }
}

fn end_of_string(json: &[u8], mut at: usize) -> usize {
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if json[at + found] == b'"' {
            return at + found;
        }
        at += found + 2;
    }
    json.len()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_limit_is_that_of_the_decoder() {
        for depth in [MAX_DEPTH, MAX_DEPTH + 1] {
            let json = format!(r#"{}{{"[\"{{":"]\\"}}{}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
            assert_eq!(Outline::of(&json), Outline { depth, has_repeats: false });
            assert_eq!(serde_json::from_str::<Value>(&json).is_ok(), depth == MAX_DEPTH);
        }
    }

    #[test]
    fn a_name_repeats_only_within_one_object() {
        assert!(!Outline::of(r#"{"a": {"a": "a"}, "b": [{"a": 1}, {"a": 1}], "c": "b"}"#).has_repeats);
        assert!(Outline::of(r#"{"a": {"b": 1}, "c": 1, "a": 2}"#).has_repeats);
    }
}
