//! An amount of records, which is limited both in number and in size.

use std::ops::{Add, Sub};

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
            *self = *self - part;
        }
        fits
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { records: self.records + other.records, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { records: self.records - other.records, bytes: self.bytes - other.bytes }
    }
}
