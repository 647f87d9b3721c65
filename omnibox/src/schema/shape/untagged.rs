//! Finds the variants of an untagged enum whose values serde gives to an earlier variant.

use super::{Form, Kind, Shape, Step};

/// The index of each such variant, and of the first that takes its values.
pub(super) fn shadowed(variants: &[Shape]) -> impl Iterator<Item = (usize, usize)> {
    let null = Shape::of(Form::plain(Kind::Null));
    variants.iter().enumerate().filter(move |(_, later)| **later != null).filter_map(|(at, later)| {
        // Scalars may overlap: a UUID or else any text is a usual pair, and reads back as it was written.
        let is_taken = |earlier: &Shape| {
            takes_all(earlier, later) || later.fields().next().is_some() && takes_some(earlier, later)
        };
        Some((at, variants[..at].iter().position(is_taken)?))
    })
}

fn takes_all(earlier: &Shape, later: &Shape) -> bool {
    // What a variant repeats of the types around it cannot be compared here.
    let repeats =
        later.places().iter().flat_map(|(_, place)| &place.forms).any(|form| matches!(form, Form::Again(_)));
    earlier == later || !repeats && later.mismatches(earlier).is_empty()
}

/// True only if some value certainly fits both.
fn takes_some(earlier: &Shape, later: &Shape) -> bool {
    let has = |kind| earlier.forms.iter().any(|form| matches!(form, Form::Of(own, _) if *own == kind));
    let is_optional = |field: &Shape| field.forms.contains(&Form::Absent);
    let is_map = |shape: &Shape| shape.children.keys().any(|step| matches!(step, Step::Entries(_)));
    later.forms.iter().any(|form| match form {
        Form::Of(Kind::Object | Kind::ClosedObject, _) => {
            let takes_others = has(Kind::Object) && !is_map(earlier);
            (has(Kind::Object) || has(Kind::ClosedObject))
                && earlier.fields().all(|(step, field)| {
                    later.children.get(step).map_or_else(|| is_optional(field), |own| takes_some(field, own))
                })
                && later.fields().all(|(step, field)| {
                    takes_others || is_optional(field) || earlier.children.contains_key(step)
                })
        }
        Form::Of(Kind::Integer | Kind::Number, _) if has(Kind::Number) => true,
        Form::Of(Kind::Integer, _) => has(Kind::Integer),
        Form::Of(Kind::Array, rules) if !rules.is_empty() => false,
        Form::Again(_) => false,
        _ => earlier.forms.contains(form),
    })
}
