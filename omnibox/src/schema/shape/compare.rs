//! Whether a reader decodes all that a writer can write. In doubt, it does not.

use std::ptr;

use super::{Form, Kind, Path, Shape, Step, text::either};

/// Something that may be written, and that the reader may refuse.
#[derive(Debug, PartialEq)]
pub(in crate::schema) struct Mismatch {
    pub path: Path,
    pub fault: Fault,
}

#[derive(Debug, PartialEq)]
pub(in crate::schema) enum Fault {
    Missing,
    UnknownField,
    UnknownVariant,
    Form { written: String, read: String },
}

impl Shape {
    /// Where `reader` may refuse what this shape writes.
    pub(in crate::schema) fn mismatches(&self, reader: &Self) -> Vec<Mismatch> {
        let [writer, reader] = [self, reader].map(Place::of);
        Comparison::default().places(&Path::default(), &writer, &reader)
    }
}

/// A shape, and the recursive types around it that `Form::Again` can name.
#[derive(Clone)]
pub(super) struct Place<'a> {
    pub shape: &'a Shape,
    enclosing: Vec<&'a Shape>,
}

/// One form that a place allows. Its content is in the children of `at`.
pub(super) struct Choice<'a> {
    pub form: &'a Form,
    pub at: Place<'a>,
    variant: Option<&'a Step>,
}

impl<'a> Place<'a> {
    pub(super) fn of(shape: &'a Shape) -> Self {
        Self { shape, enclosing: Vec::new() }
    }

    pub(super) fn child(&self, step: &Step) -> Option<Self> {
        self.shape.children.get(step).map(|shape| self.enter(step, shape))
    }

    pub(super) fn enter(&self, step: &Step, shape: &'a Shape) -> Self {
        let mut enclosing = self.enclosing.clone();
        enclosing.extend(matches!(step, Step::Recursive(_)).then_some(shape));
        Self { shape, enclosing }
    }

    fn again(&self, level: usize) -> Option<Self> {
        let enclosing = self.enclosing.get(..level)?;
        Some(Self { shape: enclosing.last()?, enclosing: enclosing.to_vec() })
    }

    /// Every form allowed here, through variants and recursion.
    pub(super) fn choices(&self) -> Vec<Choice<'a>> {
        let mut choices = Vec::new();
        let mut places = vec![(self.clone(), None)];
        let mut next = 0;
        while let Some((place, variant)) = places.get(next).cloned() {
            next += 1;
            let mut further = Vec::new();
            for form in &place.shape.forms {
                match form {
                    Form::Again(level) => further.extend(place.again(*level).map(|place| (place, variant))),
                    _ => choices.push(Choice { form, at: place.clone(), variant }),
                }
            }
            for (step, child) in place.shape.children.iter().filter(|(step, _)| step.is_alternative()) {
                let variant = Some(step).filter(|step| matches!(step, Step::Variant(_))).or(variant);
                further.push((place.enter(step, child), variant));
            }
            further.retain(|(new, _)| !places.iter().any(|(seen, _)| ptr::eq(seen.shape, new.shape)));
            places.append(&mut further);
        }
        choices
    }
}

#[derive(Default)]
struct Comparison {
    /// The objects and arrays of the writer and the reader, for each place that we are inside. Meeting the
    /// same again is recursion, which adds no fault of its own.
    open: Vec<[Vec<*const Shape>; 2]>,
}

impl Comparison {
    fn places(&mut self, path: &Path, writer: &Place, reader: &Place) -> Vec<Mismatch> {
        let (written, read) = (writer.choices(), reader.choices());
        let composites = [&written, &read].map(|choices| {
            let composites = choices.iter().filter(|choice| choice.form.has_content());
            composites.map(|choice| ptr::from_ref(choice.at.shape)).collect()
        });
        let is_recursion = self.open.contains(&composites);
        self.open.push(composites);
        let to_check = written.iter().filter(|choice| !(is_recursion && choice.form.has_content()));
        let found = to_check.flat_map(|choice| self.choice(path, choice, &read)).collect();
        self.open.pop();
        found
    }

    fn choice(&mut self, path: &Path, written: &Choice, read: &[Choice]) -> Vec<Mismatch> {
        let path = written.variant.map_or_else(|| path.clone(), |variant| path.join(variant));
        let mut candidates: Vec<_> = read.iter().filter(|choice| written.form.within(choice.form)).collect();
        candidates.sort_by_key(|candidate| candidate.variant != written.variant);
        let mut closest = None;
        for candidate in candidates {
            let found = match candidate.form {
                Form::Of(Kind::Array, _) => self.arrays(&path, &written.at, &candidate.at),
                form if form.is_object() => self.objects(&path, &written.at, candidate),
                _ => Vec::new(),
            };
            if found.is_empty() {
                return found;
            }
            if written.variant.is_none() || written.variant == candidate.variant {
                closest.get_or_insert(found);
            }
        }
        closest.unwrap_or_else(|| {
            let fault = match written.form {
                Form::Absent => Fault::Missing,
                _ if written.variant.is_some() => Fault::UnknownVariant,
                form => {
                    let read =
                        either(read.iter().map(|choice| choice.form).filter(|&form| *form != Form::Absent));
                    Fault::Form { written: form.to_string(), read }
                }
            };
            vec![Mismatch { path, fault }]
        })
    }

    fn objects(&mut self, path: &Path, writer: &Place, reader: &Choice) -> Vec<Mismatch> {
        let is_closed = matches!(reader.form, Form::Of(Kind::ClosedObject, _));
        let reader = &reader.at;
        let mut found = Vec::new();
        for (step, shape) in writer.shape.fields().chain(writer.shape.entries()) {
            let (path, written) = (path.join(step), writer.enter(step, shape));
            if let Some(read) = reader.child(step) {
                found.extend(self.places(&path, &written, &read));
            } else if is_closed {
                found.push(Mismatch { path, fault: Fault::UnknownField });
            } else {
                // A map takes the fields that have no other reader, and does not miss an absent one.
                for (step, shape) in reader.shape.entries() {
                    let in_map = self.places(&path, &written, &reader.enter(step, shape));
                    found.extend(
                        in_map
                            .into_iter()
                            .filter(|inner| inner.path != path || inner.fault != Fault::Missing),
                    );
                }
            }
        }
        for (step, shape) in
            reader.shape.fields().filter(|(step, _)| !writer.shape.children.contains_key(step))
        {
            let (path, read) = (path.join(step), reader.enter(step, shape));
            // The writer's map may hold a key of this name.
            for (step, shape) in writer.shape.entries() {
                found.extend(self.places(&path, &writer.enter(step, shape), &read));
            }
            if !shape.forms.contains(&Form::Absent) {
                found.push(Mismatch { path, fault: Fault::Missing });
            }
        }
        found
    }

    fn arrays(&mut self, path: &Path, writer: &Place, reader: &Place) -> Vec<Mismatch> {
        let own = writer.shape.children.keys();
        let others = reader.shape.children.keys().filter(|step| !writer.shape.children.contains_key(step));
        let mut found = Vec::new();
        for step in own.chain(others).filter(|step| matches!(step, Step::Position(_) | Step::Items)) {
            let [written, read] =
                [writer, reader].map(|array| array.child(step).or_else(|| array.child(&Step::Items)));
            // Where either has no such item, the rules on length have already decided.
            if let (Some(written), Some(read)) = (written, read) {
                found.extend(self.places(&path.join(step), &written, &read));
            }
        }
        found
    }
}
