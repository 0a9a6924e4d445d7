//! Reads struct declarations from the type information in a 64-bit, position-independent Go executable.
//!
//! OpenAPI does not tell which fields are pointers or `omitempty`, nor their protobuf numbers. This does.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};

const KIND_POINTER: u8 = 22;
const KIND_STRUCT: u8 = 25;
/// A named struct type takes 80 bytes, its package and methods 16 more; then come its fields.
const FIELDS_OFFSET: usize = 96;
/// Which word of the runtime's module record holds the address that names are counted from.
const TYPES_WORD: usize = 37;

pub struct GoField {
    /// The protobuf numbers of the inlined structs around the field, then its own.
    pub numbers: Vec<String>,
    pub is_pointer: bool,
    pub is_struct: bool,
    pub omit_empty: bool,
}

/// Fields by JSON name, in structs named as in OpenAPI: `io.k8s.api.apps.v1.Deployment`.
pub type Structs = BTreeMap<String, BTreeMap<String, GoField>>;

pub fn read(file: Vec<u8>) -> Result<Structs> {
    let (image, sections) = Image::load(&Image(file))?;
    let section = |name: &str| sections.get(name).cloned().with_context(|| format!("no section {name}"));
    let functions = section(".data.rel.ro.gopclntab")?.start;
    let module = section(".noptrdata")?.step_by(8).find(|&at| image.word(at) == functions).context("no module")?;
    let names = image.word(module + 8 * TYPES_WORD);

    let mut structs = Structs::new();
    for at in section(".data.rel.ro")?.step_by(8) {
        if image.kind(at) != KIND_STRUCT || image.word(at + 56) != at + FIELDS_OFFSET {
            continue;
        }
        let (package, _) = image.text(names + image.number(at + 80, 4) + 1);
        let (name, _) = image.text(names + image.number(at + 40, 4) + 1);
        if let (Some(package), Some((_, name))) = (package.strip_prefix("k8s.io/"), name.split_once('.')) {
            structs.insert(format!("io.k8s.{}.{name}", package.replace('/', ".")), image.fields(at, &[]));
        }
    }
    Ok(structs)
}

struct Image(Vec<u8>);

impl Image {
    /// Lays the sections of an ELF file out at their addresses and applies its relocations.
    fn load(file: &Self) -> Result<(Self, BTreeMap<String, Range<usize>>)> {
        let header = |index: usize| file.word(0x28) + 64 * index;
        let section_names = file.word(header(file.number(0x3e, 2)) + 24);
        let (mut image, mut sections) = (Self(Vec::new()), BTreeMap::new());
        for at in (1..file.number(0x3c, 2)).map(header) {
            let name = std::ffi::CStr::from_bytes_until_nul(&file.0[section_names + file.number(at, 4)..])?;
            let (address, offset, size) = (file.word(at + 16), file.word(at + 24), file.word(at + 32));
            if let Some(content) = file.0.get(offset..offset + size).filter(|_| address != 0) {
                image.0.resize(image.0.len().max(address + size), 0);
                image.0[address..address + size].copy_from_slice(content);
                sections.insert(name.to_str()?.to_owned(), address..address + size);
            }
        }
        for at in sections.get(".rela").context("no relocations")?.clone().step_by(24) {
            let (place, address) = (image.word(at), image.word(at + 16));
            image.0[place..place + 8].copy_from_slice(&address.to_le_bytes());
        }
        Ok((image, sections))
    }

    fn number(&self, at: usize, width: usize) -> usize {
        self.0[at..at + width].iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
    }

    fn word(&self, at: usize) -> usize {
        self.number(at, 8)
    }

    fn kind(&self, go_type: usize) -> u8 {
        self.0[go_type + 23] & 31
    }

    /// A string behind its varint length, and where it ends.
    fn text(&self, at: usize) -> (&str, usize) {
        let (low, high) = (self.number(at, 1), self.number(at + 1, 1));
        let (start, length) = if low < 128 { (at + 1, low) } else { (at + 2, low & 127 | high << 7) };
        (str::from_utf8(&self.0[start..start + length]).unwrap_or_default(), start + length)
    }

    fn fields(&self, go_type: usize, outer: &[String]) -> BTreeMap<String, GoField> {
        let mut fields = BTreeMap::new();
        for at in (0..self.word(go_type + 64)).map(|index| self.word(go_type + 56) + 24 * index) {
            let (name, field_type) = (self.word(at), self.word(at + 8));
            let has_tags = self.0[name] & 2 != 0;
            let tags = if has_tags { self.text(self.text(name + 1).1).0 } else { "" };
            let json = tag(tags, "json");
            let numbers: Vec<_> = outer.iter().chain(tag(tags, "protobuf").get(1)).cloned().collect();
            let kind = self.kind(field_type);
            match json.first().map(String::as_str) {
                Some("") if kind == KIND_STRUCT => {
                    let mut inlined = self.fields(field_type, &numbers);
                    // `apiVersion` and `kind` travel in the envelope, so their struct has no number.
                    if numbers == outer {
                        inlined.values_mut().for_each(|field| field.numbers.clear());
                    }
                    fields.extend(inlined);
                }
                Some(name) => {
                    let omit_empty = json.iter().any(|option| option == "omitempty");
                    let (is_pointer, is_struct) = (kind == KIND_POINTER, kind == KIND_STRUCT);
                    fields.insert(name.to_owned(), GoField { numbers, is_pointer, is_struct, omit_empty });
                }
                None => {}
            }
        }
        fields
    }
}

fn tag(tags: &str, key: &str) -> Vec<String> {
    let value = tags.split_once(&format!("{key}:\"")).and_then(|(_, rest)| rest.split('"').next());
    value.map(|value| value.split(',').map(str::to_owned).collect()).unwrap_or_default()
}
