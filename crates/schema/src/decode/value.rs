//! Builds a `Value` from text that a client wrote.
//!
//! `Value`'s own reader will not do. It forgets that a key came twice, and it takes the text under one private key for
//! a further document, which it reads with a fresh allowance of depth.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::map::Entry;

use crate::json::{self, Map};
use crate::path::Path;

const MAX_DUPLICATES: usize = 100;

#[derive(Debug)]
pub struct Decoded<T> {
    pub value: T,
    /// The paths of the keys that came more than once in their object. The last value counts.
    pub duplicates: Vec<String>,
}

impl<T> Decoded<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Decoded<U> {
        Decoded { value: change(self.value), duplicates: self.duplicates }
    }
}

impl<'de> Deserialize<'de> for Decoded<Value> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut duplicates = Vec::new();
        let value = Reader { path: &Path::ROOT, duplicates: &mut duplicates }.deserialize(deserializer)?;
        Ok(Self { value, duplicates })
    }
}

struct Reader<'a> {
    path: &'a Path<'a>,
    duplicates: &'a mut Vec<String>,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($type:ty)),+) => {
        $(fn $visit<E: de::Error>(self, scalar: $type) -> Result<Value, E> {
            Value::deserialize(scalar.into_deserializer())
        })+
    };
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any valid JSON value")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str), visit_string(String));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) =
            source.next_element_seed(Reader { path: &self.path.index(items.len()), duplicates: self.duplicates })?
        {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            if json::is_reserved(&key) {
                return Err(de::Error::custom(json::reserved(self.path)));
            }
            let value = source.next_value_seed(Reader { path: &self.path.field(&key), duplicates: self.duplicates })?;
            match map.entry(key) {
                Entry::Vacant(place) => _ = place.insert(value),
                Entry::Occupied(mut place) => {
                    if self.duplicates.len() < MAX_DUPLICATES {
                        self.duplicates.push(self.path.field(place.key()).to_string());
                    }
                    place.insert(value);
                }
            }
        }
        Ok(Value::Object(map))
    }
}
