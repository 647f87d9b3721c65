//! From a typed payload to JSON.

use serde::ser::{self, Error as _, Serialize};
use serde_json::Error;

/// serde_json's output, except that NaN and infinity are errors: it writes them as `null`, which no reader
/// could decode as the number.
pub(crate) fn encode_json<T: Serialize + ?Sized>(payload: &T) -> Result<String, Error> {
    let json = serde_json::to_string(payload)?;
    if json.contains("null") {
        payload.serialize(Finite)?;
    }
    Ok(json)
}

/// Visits every value, writes nothing, and fails on a float that JSON cannot hold.
struct Finite;

/// Methods that have nothing to look at, and give `$result`.
macro_rules! pass {
    ($result:expr => $output:ty: $($method:ident($($argument:ty),*))*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$output, Error> {
            Ok($result)
        }
    )*};
}

/// Methods whose last argument is a value to look into.
macro_rules! descend {
    ($($method:ident($receiver:ty $(, $argument:ty)*))*) => {$(
        fn $method<T: Serialize + ?Sized>(self: $receiver, $(_: $argument,)* value: &T) -> Result<(), Error> {
            value.serialize(Finite)
        }
    )*};
}

macro_rules! compounds {
    ($($compound:ident { $($methods:tt)* })*) => {$(
        impl ser::$compound for Finite {
            type Ok = ();
            type Error = Error;

            descend!($($methods)*);
            pass!(() => (): end());
        }
    )*};
}

type Name = &'static str;

impl ser::Serializer for Finite {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f32(self, number: f32) -> Result<(), Error> {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<(), Error> {
        if number.is_finite() { Ok(()) } else { Err(Error::custom("JSON cannot hold NaN or infinity")) }
    }

    pass! { () => ():
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_none() serialize_unit() serialize_unit_struct(Name) serialize_unit_variant(Name, u32, Name)
    }

    pass! { Self => Self:
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(Name, usize) serialize_tuple_variant(Name, u32, Name, usize)
        serialize_struct(Name, usize) serialize_struct_variant(Name, u32, Name, usize)
    }

    descend! {
        serialize_some(Self)
        serialize_newtype_struct(Self, Name)
        serialize_newtype_variant(Self, Name, u32, Name)
    }
}

compounds! {
    SerializeSeq { serialize_element(&mut Self) }
    SerializeTuple { serialize_element(&mut Self) }
    SerializeTupleStruct { serialize_field(&mut Self) }
    SerializeTupleVariant { serialize_field(&mut Self) }
    SerializeMap { serialize_key(&mut Self) serialize_value(&mut Self) }
    SerializeStruct { serialize_field(&mut Self, Name) }
    SerializeStructVariant { serialize_field(&mut Self, Name) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::encode_json;

    #[derive(serde::Serialize)]
    enum Reading {
        One(Option<f32>),
        Pair(u128, f64),
        Many { by_hour: BTreeMap<u8, Vec<(f64,)>> },
    }

    fn readings(number: f32) -> [Reading; 3] {
        let by_hour = [(1, vec![(number.into(),)])].into();
        [Reading::One(Some(number)), Reading::Pair(u128::MAX, number.into()), Reading::Many { by_hour }]
    }

    #[test]
    fn a_float_that_json_cannot_hold_is_refused_wherever_it_is() {
        for reading in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY].into_iter().flat_map(readings) {
            assert_eq!(encode_json(&reading).unwrap_err().to_string(), "JSON cannot hold NaN or infinity");
        }
    }

    #[test]
    fn a_real_null_is_written_as_serde_json_does() {
        let payload = (readings(0.5), Reading::One(None), "null");
        assert_eq!(encode_json(&payload).unwrap(), serde_json::to_string(&payload).unwrap());
    }
}
