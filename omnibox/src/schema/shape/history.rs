//! What one change to a [`Shape`] means for the changes after it.

use super::{Form, Shape, Step};

impl Shape {
    /// Widens what is written now by what `earlier` code wrote, whose messages may still be stored.
    ///
    /// Without this, two safe changes could add up to an unsafe one: adding a field with a default and then
    /// requiring it, or removing a field and then giving its name to another type.
    pub(in crate::schema) fn remember(&mut self, earlier: &Self) {
        let simple =
            earlier.forms.iter().filter(|form| !form.has_content() && !matches!(form, Form::Again(_)));
        self.forms.extend(simple.cloned());
        if self.is_object() && earlier.is_object() {
            let changed = self.fields_not_in(earlier).chain(earlier.fields_not_in(self));
            for (step, mut field) in
                changed.map(|(step, field)| (step.clone(), field.clone())).collect::<Vec<_>>()
            {
                field.forms.insert(Form::Absent);
                self.children.insert(step, field);
            }
        }
        for (step, child) in &mut self.children {
            if let Some(earlier) = earlier.counterpart(step) {
                child.remember(earlier);
            }
        }
    }

    fn fields_not_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Step, &'a Self)> {
        self.fields().filter(|(step, _)| !other.children.contains_key(step))
    }

    /// The child that surely describes the same thing. Numbered variants may have been reordered.
    fn counterpart(&self, step: &Step) -> Option<&Self> {
        let is_numbered = matches!(step, Step::Variant(label) if label.parse::<usize>().is_ok());
        self.children.get(step).filter(|_| !is_numbered)
    }
}
