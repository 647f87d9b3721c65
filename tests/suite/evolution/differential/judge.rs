// The start of the generated program: what a value means, and whether another type reads that. It knows nothing of how
// the lock file decides.

use std::{collections::BTreeMap, fmt::Debug, fs, path::Path, time::Duration};

use omnibox::{EventSchema, schema::{SchemaError, Schemas}};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const VALUES: u64 = 300;
/// The share of safe changes that may be refused, in percent.
const MOST_CAUTION: usize = 10;

/// By the path of Rust's names.
type Meaning = BTreeMap<String, String>;

/// The first roll is the given number, so that `nth` can choose.
struct Dice(u64, bool);

impl Dice {
    fn roll(&mut self, sides: usize) -> usize {
        if std::mem::take(&mut self.1) {
            return self.0 as usize % sides;
        }
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % sides
    }
}

trait Sample: Debug + Sized {
    fn make(dice: &mut Dice) -> Self;
    fn mean(&self, at: &str, out: &mut Meaning);
}

fn nth<const N: u64, T: Sample>() -> T {
    T::make(&mut Dice(N, true))
}

fn is_nth<const N: u64, T: Sample>(value: &T) -> bool {
    format!("{value:?}") == format!("{:?}", nth::<N, T>())
}

/// A duration, written as a number of so many microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(from = "u32", into = "u32")]
struct Length<const UNIT: u64>(Duration);

impl<const UNIT: u64> From<u32> for Length<UNIT> {
    fn from(count: u32) -> Self {
        Self(Duration::from_micros(u64::from(count) * UNIT))
    }
}

impl<const UNIT: u64> From<Length<UNIT>> for u32 {
    fn from(length: Length<UNIT>) -> Self {
        (length.0.as_micros() as u64 / UNIT) as u32
    }
}

macro_rules! scalars {
    ($($scalar:ty: $values:expr;)*) => {$(
        impl Sample for $scalar {
            fn make(dice: &mut Dice) -> Self {
                let values = $values;
                values[dice.roll(values.len())].into()
            }

            fn mean(&self, at: &str, out: &mut Meaning) {
                out.insert(at.into(), format!("{self:?}"));
            }
        }
    )*};
}

scalars! {
    bool: [false, true];
    u8: [0, 5, u8::MAX];
    u32: [0, 5, u32::MAX];
    i64: [0, 5, i64::MIN];
    u128: [0, 5, u128::MAX];
    f64: [0.0, 5.0, 0.25];
    String: ["", "USD", "EUR"];
    Length<1>: [0, 5, 9000];
    Length<1000>: [0, 5, 9000];
}

impl<T: Sample> Sample for Option<T> {
    fn make(dice: &mut Dice) -> Self {
        (dice.roll(3) > 0).then(|| T::make(dice))
    }

    fn mean(&self, at: &str, out: &mut Meaning) {
        match self {
            Some(inner) => inner.mean(at, out),
            None => drop(out.insert(at.into(), "None".into())),
        }
    }
}

impl<T: Sample> Sample for Vec<T> {
    fn make(dice: &mut Dice) -> Self {
        (0..dice.roll(3)).map(|_| T::make(dice)).collect()
    }

    fn mean(&self, at: &str, out: &mut Meaning) {
        out.insert(at.into(), format!("{} items", self.len()));
        self.iter().enumerate().for_each(|(index, item)| item.mean(&format!("{at}[{index}]"), out));
    }
}

impl<K: Sample + Ord + ToString, T: Sample> Sample for BTreeMap<K, T> {
    fn make(dice: &mut Dice) -> Self {
        (0..dice.roll(3)).map(|_| (K::make(dice), T::make(dice))).collect()
    }

    fn mean(&self, at: &str, out: &mut Meaning) {
        out.insert(at.into(), format!("{} entries", self.len()));
        self.iter().for_each(|(key, item)| item.mean(&format!("{at}[{}]", key.to_string()), out));
    }
}

struct Candidate {
    source: &'static str,
    schemas: Schemas,
    written: Vec<(String, Meaning)>,
    /// Messages from before one of its fields was added, which may still be stored.
    accepted: Vec<(String, Meaning)>,
    read: fn(&str) -> Result<Meaning, String>,
}

fn meaning(value: &impl Sample) -> Meaning {
    let mut meaning = Meaning::new();
    value.mean("", &mut meaning);
    meaning
}

fn without_a_member(json: &str) -> Vec<String> {
    let whole: serde_json::Value = serde_json::from_str(json).unwrap();
    let names = whole.as_object().into_iter().flat_map(|members| members.keys());
    let without = |name| {
        let mut rest = whole.clone();
        rest.as_object_mut().unwrap().remove::<String>(name);
        rest.to_string()
    };
    names.map(without).collect()
}

impl Candidate {
    fn of<E: EventSchema + Sample>(source: &'static str) -> Self {
        let values = (0..VALUES).map(|seed| E::make(&mut Dice(seed, false)));
        let written = Vec::from_iter(values.map(|value| (serde_json::to_string(&value).unwrap(), meaning(&value))));
        let read = |json: &str| E::decode(1, json.as_bytes()).map(|value| meaning(&value)).map_err(|error| error.detail());
        let shorter = written.iter().take(VALUES as usize / 10).flat_map(|(json, _)| without_a_member(json));
        let accepted = shorter.filter_map(|json| Some((read(&json).ok()?, json))).map(|(meaning, json)| (json, meaning)).collect();
        Self { source, schemas: Schemas::new().with::<E>(), written, accepted, read }
    }

    /// Every part that both types have must come out the same.
    fn reads(&self, messages: &[(String, Meaning)]) -> Result<(), String> {
        messages.iter().try_for_each(|(json, meant)| {
            let read = (self.read)(json).map_err(|why| format!("{json}: {why}"))?;
            match meant.iter().find(|(path, value)| read.get(*path).is_some_and(|own| own != *value)) {
                Some((path, value)) => Err(format!("{json}: {path} is {value}, and is read as {}", read[path])),
                None => Ok(()),
            }
        })
    }
}

fn judge(families: Vec<Vec<Candidate>>) {
    let (mut wrong, mut cautious, [mut sound, mut unsound, mut safe, mut breaking]) = (Vec::new(), Vec::new(), [0; 4]);
    let folder = Path::new("schemas");
    for family in &families {
        for old in family {
            let _ = fs::remove_dir_all(folder);
            let (locked, own) = (old.schemas.update(folder), old.reads(&old.written));
            *(if own.is_ok() { &mut sound } else { &mut unsound }) += 1;
            match (&locked, own) {
                (Ok(()), Err(why)) => wrong.push(format!("LOCKED, and misreads itself: {why}\n{}", old.source)),
                (Err(error), Ok(())) => cautious.push(format!("{error}\n{}", old.source)),
                _ => {}
            }
            for new in family.iter().filter(|new| locked.is_ok() && new.source != old.source) {
                let truth = old.reads(&new.written).and([&old.written, &old.accepted, &new.written].into_iter().try_for_each(|all| new.reads(all)));
                *(if truth.is_ok() { &mut safe } else { &mut breaking }) += 1;
                match (new.schemas.check(folder), truth) {
                    (Ok(()) | Err(SchemaError::Outdated { .. }), Err(why)) => {
                        wrong.push(format!("ACCEPTED: {why}\n{}\n{}", old.source, new.source));
                    }
                    (Err(error @ SchemaError::Refused(_)), Ok(())) => cautious.push(format!("{error}\n{}\n{}", old.source, new.source)),
                    _ => {}
                }
            }
        }
    }
    cautious.iter().for_each(|each| println!("REFUSED, though safe: {each}"));
    wrong.iter().for_each(|each| println!("{each}"));
    println!(
        "{sound} sound types and {unsound} others, {safe} safe changes and {breaking} others: {} wrongly accepted, {} needlessly refused",
        wrong.len(),
        cautious.len()
    );
    assert!(wrong.is_empty() && safe > 0 && breaking > 0 && 100 * cautious.len() <= MOST_CAUTION * (sound + safe));
}
