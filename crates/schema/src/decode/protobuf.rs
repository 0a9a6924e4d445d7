//! Kubernetes' protobuf bodies, decoded by the table of types. Go writes a zero for every field that is not a
//! pointer; normalizing drops those again.

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_model::Time;
use serde_json::Value;

use crate::json::Map;
use crate::node::{Node, Record, Scalar, Shape};
use crate::{MAX_DEPTH, table};

type Outcome<T> = Result<T, String>;

pub(super) fn object(bytes: &[u8]) -> Outcome<Value> {
    let envelope = Wire::Bytes(bytes.strip_prefix(b"k8s\0").ok_or("the body lacks the prefix k8s")?);
    let type_meta = envelope.part(1)?;
    let (api_version, kind) = (type_meta.part(1)?.text()?, type_meta.part(2)?.text()?);
    let entry = table::serving(api_version, kind)
        .ok_or_else(|| format!("no kind {kind:?} is registered for version {api_version:?}"))?;
    let mut object = decode(entry.node(), envelope.part(2)?, 0)?;
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    Ok(object)
}

#[derive(Clone, Copy)]
enum Wire<'a> {
    Absent,
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Wire<'a> {
    fn number(self) -> Outcome<u64> {
        match self {
            Self::Absent => Ok(0),
            Self::Number(number) => Ok(number),
            Self::Bytes(_) => Err("wrong wire type: expected a number".into()),
        }
    }

    fn bytes(self) -> Outcome<&'a [u8]> {
        match self {
            Self::Absent => Ok(&[]),
            Self::Bytes(bytes) => Ok(bytes),
            Self::Number(_) => Err("wrong wire type: expected bytes".into()),
        }
    }

    fn text(self) -> Outcome<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| "a name is not UTF-8".into())
    }

    /// Calls `visit` with the number and content of each field of this message.
    fn each(self, mut visit: impl FnMut(u64, Self) -> Outcome<()>) -> Outcome<()> {
        let mut rest = self.bytes()?;
        while !rest.is_empty() {
            let tag = varint(&mut rest)?;
            let content = match tag & 7 {
                0 => Self::Number(varint(&mut rest)?),
                1 => Self::Number(little_endian(take(&mut rest, 8)?)),
                2 => varint(&mut rest).and_then(|length| take(&mut rest, length)).map(Self::Bytes)?,
                5 => Self::Number(little_endian(take(&mut rest, 4)?)),
                other => return Err(format!("illegal wire type {other}")),
            };
            visit(tag >> 3, content)?;
        }
        Ok(())
    }

    fn part(self, wanted: u64) -> Outcome<Self> {
        let mut found = Self::Absent;
        self.each(|number, content| {
            if number == wanted {
                found = content;
            }
            Ok(())
        })?;
        Ok(found)
    }
}

fn varint(rest: &mut &[u8]) -> Outcome<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = take(rest, 1)?[0];
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err("integer overflow".into())
}

fn take<'a>(rest: &mut &'a [u8], length: u64) -> Outcome<&'a [u8]> {
    usize::try_from(length).ok().and_then(|length| rest.split_off(..length)).ok_or_else(|| "unexpected EOF".into())
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn decode(node: &Node, wire: Wire, depth: usize) -> Outcome<Value> {
    if depth > MAX_DEPTH {
        return Err(format!("exceeded max depth of {MAX_DEPTH}"));
    }
    match &node.shape {
        Shape::Scalar(scalar) => decode_scalar(*scalar, wire, depth),
        Shape::Record(record) => {
            let mut map = Map::new();
            decode_fields(record, &[], wire, &mut map, depth + 1)?;
            Ok(map.into())
        }
        // A list that is a map's value is wrapped in a message.
        Shape::List(list) => repeated(wire, 1, |item| decode(&list.items, item, depth + 1)),
        Shape::Any => Ok(Value::Null),
    }
}

fn repeated(message: Wire, wanted: u64, decode_item: impl Fn(Wire) -> Outcome<Value>) -> Outcome<Value> {
    let mut items = Vec::new();
    message.each(|number, item| {
        if number == wanted {
            items.push(decode_item(item)?);
        }
        Ok(())
    })?;
    Ok(items.into())
}

/// `outer` holds the numbers of the inlined structs that `message` lies in.
fn decode_fields(record: &Record, outer: &[u32], message: Wire, map: &mut Map, depth: usize) -> Outcome<()> {
    message.each(|number, wire| {
        let found = record.fields.iter().find(|field| {
            field.numbers.strip_prefix(outer).and_then(<[u32]>::first).is_some_and(|&own| u64::from(own) == number)
        });
        let Some(field) = found else { return Ok(()) };
        if field.numbers.len() > outer.len() + 1 {
            return decode_fields(record, &field.numbers[..=outer.len()], wire, map, depth);
        }
        let slot = map.entry(field.name.as_str()).or_insert(Value::Null);
        match &field.node.shape {
            Shape::List(list) => {
                let mut items = if let Value::Array(items) = slot.take() { items } else { Vec::new() };
                if let (Shape::Scalar(Scalar::Int32 | Scalar::Int64), Wire::Bytes(mut packed)) =
                    (&list.items.shape, wire)
                {
                    while !packed.is_empty() {
                        items.push(decode(&list.items, Wire::Number(varint(&mut packed)?), depth)?);
                    }
                } else {
                    items.push(decode(&list.items, wire, depth + 1)?);
                }
                *slot = items.into();
            }
            Shape::Record(Record { others: Some(values), .. }) => {
                slot[wire.part(1)?.text()?] = decode(values, wire.part(2)?, depth + 1)?;
            }
            _ => *slot = decode(&field.node, wire, depth)?,
        }
        Ok(())
    })
}

fn decode_scalar(scalar: Scalar, wire: Wire, depth: usize) -> Outcome<Value> {
    let part = |scalar, number| decode_scalar(scalar, wire.part(number)?, depth);
    let schema = |wire: Wire| decode(table::named(table::CRD_SCHEMA).node(), wire, depth);
    Ok(match scalar {
        Scalar::Bool => (wire.number()? != 0).into(),
        Scalar::Int32 => (wire.number()? as i32).into(),
        Scalar::Int64 => wire.number()?.cast_signed().into(),
        Scalar::Double => f64::from_bits(wire.number()?).into(),
        Scalar::String => String::from_utf8_lossy(wire.bytes()?).into(),
        Scalar::Bytes => BASE64_STANDARD.encode(wire.bytes()?).into(),
        _ if wire.bytes()?.is_empty() => Value::Null,
        Scalar::Time | Scalar::MicroTime => {
            let seconds = Time::from_unix_seconds(wire.part(1)?.number()?.cast_signed());
            (seconds + std::time::Duration::from_nanos(wire.part(2)?.number()?)).with_micros().into()
        }
        Scalar::Quantity => part(Scalar::String, 1)?,
        Scalar::IntOrString if wire.part(1)?.number()? == 0 => part(Scalar::Int32, 2)?,
        Scalar::IntOrString => part(Scalar::String, 3)?,
        Scalar::Json | Scalar::FieldSet => match wire.part(1)?.bytes()? {
            [] => Value::Null,
            json => super::json(json).map_err(|why| format!("embedded JSON: {why}"))?,
        },
        Scalar::SchemaOrBool => match wire.part(2)? {
            Wire::Absent => part(Scalar::Bool, 1)?,
            present => schema(present)?,
        },
        Scalar::SchemaOrSchemas | Scalar::SchemaOrStrings => match wire.part(1)? {
            Wire::Absent if scalar == Scalar::SchemaOrSchemas => repeated(wire, 2, schema)?,
            Wire::Absent => repeated(wire, 2, |name| decode_scalar(Scalar::String, name, depth))?,
            present => schema(present)?,
        },
    })
}
