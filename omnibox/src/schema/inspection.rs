//! A look at a decoded event that goes around serde, whose attributes can hide a unit or a default from the JSON.

use std::fmt::{Debug, Write as _};

/// The `Debug` text of those of an event's fields whose JSON may not tell all.
#[derive(Default)]
pub struct Inspection {
    text: String,
    /// Some field has no `Debug`.
    pub(super) is_partial: bool,
}

/// A field on its way to an [`Inspection`]. `(&Field(..)).show(..)` picks the trait that fits its type.
pub struct Field<'a, T: ?Sized>(pub &'a T);

/// Of a field that has `Debug`.
pub trait Visible {
    /// Adds its text.
    fn show(&self, inspection: &mut Inspection);
}

impl<T: Debug + ?Sized> Visible for Field<'_, T> {
    fn show(&self, inspection: &mut Inspection) {
        inspection.is_partial |= write!(inspection.text, "{:?} ", self.0).is_err();
    }
}

/// Of any other.
pub trait Hidden {
    /// Notes that something is not seen.
    fn show(&self, inspection: &mut Inspection) {
        inspection.is_partial = true;
    }
}

impl<T: ?Sized> Hidden for &Field<'_, T> {}

impl Inspection {
    /// The values that this has and the other lacks, in sorted order. Rust's names are no part of them.
    pub(super) fn values_beyond(&self, other: &Self) -> String {
        self.beyond(other, is_value)
    }

    /// Likewise for the names of variants.
    pub(super) fn names_beyond(&self, other: &Self) -> String {
        self.beyond(other, |word| !is_value(word) && !word.ends_with(':'))
    }

    fn beyond(&self, other: &Self, is_wanted: fn(&str) -> bool) -> String {
        let [mut own, others] =
            [self, other].map(|each| Vec::from_iter(each.words().filter(|word| is_wanted(word))));
        for word in others {
            if let Some(index) = own.iter().position(|same| *same == word) {
                own.swap_remove(index);
            }
        }
        own.sort_unstable();
        own.join(" ")
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        let is_between = |letter: char| letter.is_whitespace() || ",(){}[]".contains(letter);
        let mut rest = self.text.as_str();
        std::iter::from_fn(move || {
            rest = rest.trim_start_matches(is_between);
            let mut is_escaped = true;
            let closes = |letter| {
                let was_escaped = std::mem::replace(&mut is_escaped, false);
                is_escaped = letter == '\\' && !was_escaped;
                letter == '"' && !was_escaped
            };
            let end = if rest.starts_with('"') {
                rest.find(closes).map(|last| last + 1)
            } else {
                rest.find(is_between)
            };
            let word;
            (word, rest) = rest.split_at(end.unwrap_or(rest.len()));
            Some(word).filter(|word| !word.is_empty())
        })
    }
}

fn is_value(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_digit() || "\"'+-".contains(first))
        || matches!(word, "true" | "false")
}
