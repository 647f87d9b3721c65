//! Which parts of two [`Shape`]s stand for the same thing, and which have come or gone.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ptr,
};

use super::{
    Form, Kind, Path, Shape, Step,
    compare::{Choice, Place},
};

#[derive(Default)]
pub(in crate::schema) struct Changes {
    /// Each old place that is still there, and its path now.
    pub kept: BTreeMap<Path, Path>,
    /// Fields.
    pub removed: BTreeSet<Path>,
    pub added: BTreeSet<Path>,
    /// Untagged enums that may now take one value for another variant.
    pub regrouped: BTreeSet<Path>,
}

impl Changes {
    /// Whether a field of this name has been added or removed.
    pub(in crate::schema) fn is_new_or_gone(&self, name: &str) -> bool {
        self.added.iter().chain(&self.removed).any(|path| path.names().next_back() == Some(name))
    }
}

impl Shape {
    pub(in crate::schema) fn changes_since(&self, old: &Self) -> Changes {
        let paths =
            [old, self].into_iter().flat_map(Self::places).map(|(path, shape)| (ptr::from_ref(shape), path));
        let mut walk = Walk { paths: paths.collect(), seen: BTreeSet::new(), changes: Changes::default() };
        walk.places(&Place::of(old), &Place::of(self));
        walk.changes
    }
}

struct Walk {
    paths: HashMap<*const Shape, Path>,
    seen: BTreeSet<[*const Shape; 2]>,
    changes: Changes,
}

impl Walk {
    fn path(&self, shape: &Shape) -> Path {
        self.paths.get(&ptr::from_ref(shape)).cloned().unwrap_or_default()
    }

    fn keep(&mut self, old: &Shape, new: &Shape) {
        let (old, new) = (self.path(old), self.path(new));
        self.changes.kept.entry(old).or_insert(new);
    }

    fn places(&mut self, old: &Place, new: &Place) {
        if !self.seen.insert([old.shape, new.shape].map(ptr::from_ref)) {
            return;
        }
        self.keep(old.shape, new.shape);
        let [before, mut now] = [old, new].map(|place| {
            Vec::from_iter(place.choices().into_iter().filter(|choice| choice.form.has_content()))
        });
        let (shared, is_single) = (&names(&before) & &names(&now), before.len() <= 1 && now.len() <= 1);
        let is_tagged = are_tagged(&before) && are_tagged(&now);
        let mut is_same = before.len() == now.len();
        for old in &before {
            let fits = |new: &Choice| match is_tagged {
                _ if is_single => true,
                true => tags(old) == tags(new),
                false => signature(old, &shared) == signature(new, &shared),
            };
            match now.iter().position(fits) {
                Some(index) => self.contents(&old.at, &now.remove(index).at),
                None => is_same = false,
            }
        }
        // Other differences keep one side from decoding the other's values at all.
        if !is_same && !is_single && !is_tagged {
            self.changes.regrouped.insert(self.path(new.shape));
        }
    }

    fn contents(&mut self, old: &Place, new: &Place) {
        self.keep(old.shape, new.shape);
        for (step, shape) in old.shape.children.iter().filter(|(step, _)| !step.is_alternative()) {
            match new.child(step) {
                Some(now) => self.places(&old.enter(step, shape), &now),
                None if matches!(step, Step::Field(_)) => _ = self.changes.removed.insert(self.path(shape)),
                None => {}
            }
        }
        for (_, shape) in new.shape.fields().filter(|(step, _)| !old.shape.children.contains_key(step)) {
            self.changes.added.insert(self.path(shape));
        }
    }
}

fn names<'a>(variants: &[Choice<'a>]) -> BTreeSet<&'a Step> {
    variants.iter().flat_map(|variant| variant.at.shape.fields()).map(|(step, _)| step).collect()
}

/// The fields that have one value, or the only field of an object that refuses others.
fn tags<'a>(variant: &Choice<'a>) -> Vec<(&'a Step, Option<&'a Form>)> {
    let shape = variant.at.shape;
    let literal = |field: &'a Shape| {
        field.forms.first().filter(|form| field.forms.len() == 1 && matches!(form, Form::Literal(_)))
    };
    match shape.fields().next() {
        Some((step, field))
            if matches!(variant.form, Form::Of(Kind::ClosedObject, _))
                && shape.children.len() == 1
                && literal(field).is_none()
                && !field.forms.contains(&Form::Absent) =>
        {
            vec![(step, None)]
        }
        _ => shape.fields().filter_map(|(step, field)| Some((step, Some(literal(field)?)))).collect(),
    }
}

/// Whether no value can be taken for two of them.
fn are_tagged(variants: &[Choice<'_>]) -> bool {
    let all = Vec::from_iter(variants.iter().map(tags));
    let excludes = |one: &[(&Step, Option<&Form>)], other: &[(&Step, Option<&Form>)]| match (one, other) {
        ([(one, None)], [(other, None)]) => one != other,
        _ => one.iter().any(|(step, tag)| other.iter().any(|(same, own)| same == step && own != tag)),
    };
    all.iter()
        .enumerate()
        .all(|(at, one)| !one.is_empty() && all[..at].iter().all(|other| excludes(one, other)))
}

/// What decides whether an untagged variant takes a value. A field that the other side never names plays no part.
fn signature<'a>(
    variant: &Choice<'a>,
    shared: &BTreeSet<&Step>,
) -> (&'a Form, Vec<(&'a Step, &'a BTreeSet<Form>)>) {
    let counts =
        |step: &Step| !step.is_alternative() && (!matches!(step, Step::Field(_)) || shared.contains(step));
    let children = variant.at.shape.children.iter().filter(|(step, _)| counts(step));
    (variant.form, children.map(|(step, child)| (step, &child.forms)).collect())
}
