//! An amount of records, which is limited both in number and in size.

use std::ops::{AddAssign, SubAssign};

use crate::Record;

#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub records: usize,
    pub bytes: usize,
}

impl Load {
    pub(crate) fn of(record: &Record) -> Self {
        Self { records: 1, bytes: record.size() }
    }

    /// Takes this much away, if there is that much.
    pub(crate) fn take(&mut self, part: Self) -> bool {
        let fits = part.records <= self.records && part.bytes <= self.bytes;
        if fits {
            *self -= part;
        }
        fits
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        (self.records, self.bytes) = (self.records + other.records, self.bytes + other.bytes);
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        (self.records, self.bytes) = (self.records - other.records, self.bytes - other.bytes);
    }
}
