//! How a filter is shown to an operator.

use std::fmt;

/// Writes the conditions of a filter that are set, or `none`.
pub(super) fn conditions<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    none: &str,
    all: [Option<String>; N],
) -> fmt::Result {
    let set: Vec<_> = all.into_iter().flatten().collect();
    if set.is_empty() { f.write_str(none) } else { f.write_str(&set.join(", ")) }
}
