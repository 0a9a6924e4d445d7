//! Typed projections of JSON: which fields one reads, and where it is kept.

use std::any::Any;
use std::fmt::{self, Display};
use std::sync::OnceLock;

use serde::de::{self, DeserializeOwned, Visitor};

/// An append-only list of the projections made so far.
#[derive(Default)]
pub(crate) struct Views(OnceLock<Box<View<dyn Any + Send + Sync>>>);

struct View<T: ?Sized> {
    later: Views,
    value: T,
}

impl Views {
    pub fn get_or<T: Send + Sync + 'static>(&self, make: impl Fn() -> T) -> &T {
        let mut views = self;
        loop {
            let view = views.0.get_or_init(|| Box::new(View { later: Self::default(), value: make() }));
            match view.value.downcast_ref() {
                Some(value) => return value,
                None => views = &view.later,
            }
        }
    }
}

/// Stored objects have passed their schema, so a projection that does not fit is a bug: it stops a test, and in
/// production costs only the decision about that object.
pub(crate) fn fitted<T: Default>(decoded: serde_json::Result<T>) -> T {
    decoded.unwrap_or_else(|error| {
        debug_assert!(false, "{} does not fit a stored object: {error}", std::any::type_name::<T>());
        T::default()
    })
}

/// The names of the fields that `T` reads; `None` if it is not a plain struct, and may read any.
pub(crate) fn fields_of<T: DeserializeOwned>() -> Option<&'static [&'static str]> {
    T::deserialize(Probe).err()?.0
}

/// Has nothing to give, and fails with what it was asked for.
struct Probe;

#[derive(Debug, thiserror::Error)]
struct Asked(Option<&'static [&'static str]>);

impl Display for Asked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "asked for {:?}", self.0)
    }
}

impl de::Error for Asked {
    fn custom<T: Display>(_: T) -> Self {
        Self(None)
    }
}

impl<'de> de::Deserializer<'de> for Probe {
    type Error = Asked;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Asked> {
        Err(Asked(None))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Asked> {
        Err(Asked(Some(fields)))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
