//! An event's design, and random changes to it. Rust's names stay, and so say which parts stand for the same thing.

use fastrand::Rng;

/// Few, so that variants and flattened structs meet on them.
const WIRE_NAMES: [&str; 9] = ["a", "b", "c", "d", "e_f", "g_h", "i", "j", "k"];

#[derive(Clone, Debug)]
pub(super) enum Design {
    Scalar(Scalar),
    Option(Box<Self>),
    List(Box<Self>),
    Map(Scalar, Box<Self>),
    Struct(Fields),
    Enum(Tagging, Vec<(u32, Fields)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scalar {
    Bool,
    U8,
    U32,
    I64,
    U128,
    F64,
    Text,
    /// A duration, as a number of these.
    Millis,
    Micros,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tagging {
    External,
    Internal,
    Adjacent,
    Untagged,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Fields {
    pub all: Vec<Field>,
    pub is_camel_case: bool,
    pub is_closed: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub id: u32,
    pub wire_name: &'static str,
    pub design: Design,
    /// Which of its type's values is its default, and which is left out when writing.
    pub default: Option<usize>,
    pub skipped: Option<usize>,
    pub is_flattened: bool,
}

fn pick<T: Copy>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())]
}

fn scalar(random: &mut Rng) -> Scalar {
    use Scalar::*;
    let is_rare = random.u8(..4) == 0;
    pick(
        random,
        &[Bool, U8, U8, U32, I64, I64, F64, Text, Text, Text, Millis, Millis, Micros, U128]
            [..13 + usize::from(is_rare)],
    )
}

fn tagging(random: &mut Rng) -> Tagging {
    use Tagging::*;
    pick(random, &[External, Internal, Adjacent, Untagged, Untagged])
}

impl Design {
    pub(super) fn random(random: &mut Rng) -> Self {
        if random.u8(..4) == 0 {
            Self::of_variants(random, 1)
        } else {
            Self::Struct(Fields::random(random, 1))
        }
    }

    fn of_variants(random: &mut Rng, depth: u8) -> Self {
        let (tagging, count) = (tagging(random), random.usize(1..4));
        Self::Enum(tagging, (0..count).map(|_| (random.u32(..), Fields::random(random, depth + 1))).collect())
    }

    fn nested(random: &mut Rng, depth: u8) -> Self {
        let inner = |random: &mut Rng| Box::new(Self::nested(random, depth + 1));
        match random.u8(..if depth > 2 { 6 } else { 13 }) {
            0..4 => Self::Scalar(scalar(random)),
            4..6 => Self::Option(Box::new(Self::Scalar(scalar(random)))),
            6 => Self::List(inner(random)),
            7 => Self::Map(pick(random, &[Scalar::Text, Scalar::Text, Scalar::U32]), inner(random)),
            8..10 => Self::Struct(Fields::random(random, depth + 1)),
            10..12 => Self::Option(Box::new(Self::Struct(Fields::random(random, depth + 1)))),
            _ => Self::of_variants(random, depth),
        }
    }

    pub(super) fn changed(&self, random: &mut Rng) -> Self {
        let mut other = self.clone();
        (0..pick(random, &[1, 1, 2])).for_each(|_| other.change(random));
        other
    }

    fn change(&mut self, random: &mut Rng) {
        match self {
            Self::Scalar(Scalar::Millis) => *self = Self::Scalar(Scalar::Micros),
            Self::Scalar(_) if random.bool() => *self = Self::Scalar(scalar(random)),
            Self::Scalar(_) => *self = Self::Option(Box::new(self.clone())),
            Self::Map(key, _) if random.u8(..3) == 0 => {
                *key = pick(random, &[Scalar::Text, Scalar::U32, Scalar::U8])
            }
            Self::Option(inner) if matches!(**inner, Self::Scalar(_)) => *self = (**inner).clone(),
            Self::Option(inner) | Self::List(inner) | Self::Map(_, inner) => inner.change(random),
            Self::Struct(fields) => fields.change(random),
            Self::Enum(own, variants) => {
                let (one, other) = (random.usize(..variants.len()), random.usize(..variants.len()));
                match random.u8(..9) {
                    0 => *own = tagging(random),
                    1 => variants.swap(one, other),
                    2 if variants.len() > 1 => drop(variants.remove(one)),
                    3 => {
                        let mut fields = variants[other].1.clone();
                        fields.add(random, 3);
                        variants.insert(one, (random.u32(..), fields));
                    }
                    _ => variants[one].1.change(random),
                }
            }
        }
    }

    /// The names that it may bring into an object, if it can be flattened. serde reads a flattened `None` as `Some` unless
    /// one of its fields is required.
    pub(super) fn flattened_names(&self) -> Option<Vec<&'static str>> {
        let of = |fields: &Fields| {
            let inner = fields
                .all
                .iter()
                .filter(|field| field.is_flattened)
                .flat_map(|field| field.design.flattened_names())
                .flatten();
            Vec::from_iter(fields.all.iter().map(|field| field.wire_name).chain(inner))
        };
        let is_required = |field: &Field| {
            field.default.is_none() && field.skipped.is_none() && matches!(field.design, Self::Scalar(_))
        };
        match self {
            Self::Option(inner) if matches!(&**inner, Self::Struct(fields) if fields.all.iter().any(is_required)) => {
                inner.flattened_names()
            }
            Self::Struct(fields) if !fields.is_closed => Some(of(fields)),
            Self::Enum(Tagging::Internal, all) => {
                Some(all.iter().flat_map(|(_, fields)| of(fields)).chain(["t"]).collect())
            }
            _ => None,
        }
    }
}

impl Fields {
    fn random(random: &mut Rng, depth: u8) -> Self {
        let mut fields = Self { is_closed: random.u8(..12) == 0, ..Self::default() };
        (0..random.usize(1..4)).for_each(|_| fields.add(random, depth));
        fields
    }

    fn free_name(&self, random: &mut Rng) -> Option<&'static str> {
        random.choice(Vec::from_iter(
            WIRE_NAMES.into_iter().filter(|name| self.all.iter().all(|field| field.wire_name != *name)),
        ))
    }

    fn add(&mut self, random: &mut Rng, depth: u8) {
        let Some(wire_name) = self.free_name(random) else { return };
        let default = random.bool().then(|| random.usize(..2));
        self.all.push(Field {
            id: random.u32(..),
            wire_name,
            design: Design::nested(random, depth),
            default,
            skipped: default.filter(|_| random.bool()),
            is_flattened: random.bool(),
        });
    }

    fn change(&mut self, random: &mut Rng) {
        let (at, name) = (random.usize(..self.all.len()), self.free_name(random));
        let (count, field) = (self.all.len(), &mut self.all[at]);
        match random.u8(..20) {
            0..4 | 16.. => self.add(random, 2 + u8::from(count > 1)),
            4 if count > 1 => drop(self.all.remove(at)),
            5 => field.wire_name = name.unwrap_or(field.wire_name),
            6 => self.is_camel_case ^= true,
            7 => field.is_flattened ^= true,
            8 => field.skipped = pick(random, &[None, field.default, field.default, Some(0)]),
            9..11 => {
                field.default = pick(random, &[None, Some(0), Some(1), Some(2)]);
                field.skipped = field.skipped.and(field.default);
            }
            11 if random.bool() => self.is_closed ^= true,
            11 => self.all.reverse(),
            _ => field.design.change(random),
        }
    }
}
