//! Sets of fields, kept in the form in which they are stored (`fieldsV1`), so that a write never converts them.
//!
//! A key is a step: `f:name` into a field, `k:{…}` into a list's item by its keys, `v:…` into a set's item.
//! Below the root, a place is a member if nothing lies under it or it has the key `.`.

use serde_json::Value;

use crate::json::{self, Map};
use crate::node::{Identity, List};
use crate::path::shortened;

const ITSELF: &str = ".";

pub(super) fn field_step(name: &str) -> String {
    ["f:", name].concat()
}

/// None if the item lacks all of its keys.
pub(super) fn item_step(list: &List, item: &Value) -> Option<String> {
    let Identity::Keys(keys) = &list.identity else { return Some(format!("v:{item}")) };
    let value_of = |key: &str| {
        let own = item.get(key).filter(|value| !value.is_null());
        own.or_else(|| list.items.field(key)?.default.as_ref()).cloned()
    };
    let keys: Map = keys.iter().filter_map(|key| Some((key.to_string(), value_of(key)?))).collect();
    (item.is_object() && !keys.is_empty()).then(|| format!("k:{}", Value::Object(keys)))
}

pub(super) fn is_member(place: &Map) -> bool {
    place.is_empty() || place.contains_key(ITSELF)
}

/// A place with these steps under it; none if that would hold no member.
pub(super) fn place(is_member: bool, mut steps: Map) -> Option<Map> {
    if is_member && !steps.is_empty() {
        steps.insert(ITSELF.into(), Map::new().into());
    }
    (is_member || !steps.is_empty()).then_some(steps)
}

pub(super) fn under<'a>(set: &'a Map, step: &str) -> Option<&'a Map> {
    set.get(step)?.as_object()
}

fn steps(set: &Map) -> impl Iterator<Item = (&String, &Map)> {
    set.iter().filter(|(step, _)| *step != ITSELF).filter_map(|(step, place)| Some((step, place.as_object()?)))
}

/// The steps of `other` that `set` has too. It costs what the smaller holds, since there may be thousands of sets.
pub(super) fn shared_steps<'a>(set: &Map, other: &'a Map) -> Vec<(&'a str, &'a Map)> {
    let (fewer, more) = if set.len() < other.len() { (set, other) } else { (other, set) };
    let shared = fewer.keys().filter(|step| *step != ITSELF && more.contains_key(*step));
    let places = shared.filter_map(|step| other.get_key_value(step));
    places.filter_map(|(step, place)| Some((step.as_str(), place.as_object()?))).collect()
}

pub(super) fn is_well_formed(set: &Value) -> bool {
    let is_step = |step: &str| step == ITSELF || ["f:", "k:", "v:", "i:"].iter().any(|kind| step.starts_with(kind));
    set.as_object().is_some_and(|set| set.iter().all(|(step, place)| is_step(step) && is_well_formed(place)))
}

/// Lets `change` edit what lies under a step, given and returning whether the place itself is a member.
pub(super) fn edit(set: &mut Map, step: &str, change: impl FnOnce(&mut Map, bool) -> bool) {
    let Some(Value::Object(own)) = set.get_mut(step) else { return };
    let was_member = own.is_empty() || own.remove(ITSELF).is_some();
    let is_member = change(own, was_member);
    match place(is_member, std::mem::take(own)) {
        Some(changed) => *own = changed,
        None => drop(set.remove(step)),
    }
}

pub(super) fn add(set: &mut Map, other: &Map) {
    for (step, theirs) in steps(other) {
        if set.contains_key(step) {
            edit(set, step, |own, was_member| {
                add(own, theirs);
                was_member || is_member(theirs)
            });
        } else {
            set.insert(step.clone(), theirs.clone().into());
        }
    }
}

/// Removes the members of `other`, and leaves what lies under them.
pub(super) fn subtract(set: &mut Map, other: &Map) {
    for (step, theirs) in shared_steps(set, other) {
        edit(set, step, |own, was_member| {
            subtract(own, theirs);
            was_member && !is_member(theirs)
        });
    }
}

/// Removes the members of `other` with all that lies under them.
pub(super) fn cut(set: &mut Map, other: &Map) {
    for (step, theirs) in shared_steps(set, other) {
        if is_member(theirs) {
            set.remove(step);
        } else {
            edit(set, step, |own, was_member| {
                cut(own, theirs);
                was_member
            });
        }
    }
}

/// Up to `most` members of both sets, each written like `.spec.containers[name="app"].image`.
pub(super) fn shared_paths(one: &Map, other: &Map, prefix: &str, most: usize, paths: &mut Vec<String>) {
    for (step, own) in shared_steps(other, one) {
        if let Some(theirs) = under(other, step).filter(|_| paths.len() < most) {
            let path = format!("{prefix}{}", readable(step));
            if is_member(own) && is_member(theirs) {
                paths.push(path.clone());
            }
            shared_paths(own, theirs, &path, most, paths);
        }
    }
}

pub(super) fn readable(step: &str) -> String {
    let whole = match step.split_once(':') {
        Some(("f", name)) => format!(".{name}"),
        Some(("k", keys)) => {
            let keys = crate::decode::json(keys).unwrap_or_default();
            let pairs: Vec<_> = json::entries(&keys).map(|(key, value)| format!("{key}={value}")).collect();
            format!("[{}]", pairs.join(","))
        }
        Some(("v", value)) => format!("[={value}]"),
        Some((_, index)) => format!("[{index}]"),
        None => step.to_owned(),
    };
    shortened(&whole).to_owned()
}
