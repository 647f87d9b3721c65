//! A record's headers, byte for byte.

use std::fmt;

/// Stands where a length would, for a header whose value is null.
const NULL: u32 = u32::MAX;

/// A record's headers, in order. As in Kafka, names may repeat, and a value may be null or binary.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers {
    // Names and values in turn, each behind its length as a big-endian u32. The stores keep this form.
    packed: Vec<u8>,
}

impl Headers {
    /// The last header of this name, if its value is text.
    pub fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get_bytes(name)?).ok()
    }

    /// The last header of this name, unless its value is null.
    pub fn get_bytes(&self, name: &str) -> Option<&[u8]> {
        let named = self.iter().filter(|(found, _)| *found == name.as_bytes());
        named.last()?.1
    }

    /// Every name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = self.packed.as_slice();
        std::iter::from_fn(move || Some((unpack(&mut rest)??, unpack(&mut rest)?)))
    }

    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self::from_packed(Vec::with_capacity(bytes))
    }

    pub(crate) fn push(&mut self, name: &[u8], value: Option<&[u8]>) {
        for part in [Some(name), value] {
            // No broker carries a header of 4 GiB, so the length fits.
            let length = part.map_or(NULL, |part| part.len() as u32);
            self.packed.extend_from_slice(&length.to_be_bytes());
            self.packed.extend_from_slice(part.unwrap_or_default());
        }
    }

    pub(crate) fn packed(&self) -> &[u8] {
        &self.packed
    }

    pub(crate) fn from_packed(packed: Vec<u8>) -> Self {
        Self { packed }
    }
}

/// From names and values, as [`Headers::iter`] gives them.
impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, Option<V>)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, Option<V>)>>(all: I) -> Self {
        let mut headers = Self::default();
        for (name, value) in all {
            headers.push(name.as_ref(), value.as_ref().map(AsRef::as_ref));
        }
        headers
    }
}

/// Takes the next name or value off `rest`; the outer `None` is the end.
fn unpack<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, tail) = rest.split_first_chunk()?;
    *rest = tail;
    match u32::from_be_bytes(*length) {
        NULL => Some(None),
        length => rest.split_off(..length as usize).map(Some),
    }
}

/// Shows names only: values can hold secrets.
impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.iter().map(|(name, _)| String::from_utf8_lossy(name));
        f.debug_list().entries(names).finish()
    }
}
