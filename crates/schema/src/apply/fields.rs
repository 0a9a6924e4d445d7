//! Which fields a configuration claims, and which ones a write changes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::set::{self, field_step, item_step};
use crate::json::Map;
use crate::node::{Empty, Identity, List, Node, Shape};

/// A value as field ownership sees it.
pub(super) enum Parts<'a> {
    /// Owned as a whole.
    Leaf,
    Fields(&'a Map),
    Items(&'a List, &'a [Value]),
}

pub(super) fn parts<'a>(node: &'a Node, value: &'a Value) -> Parts<'a> {
    match (&node.shape, value) {
        (Shape::Any, Value::Object(map)) => Parts::Fields(map),
        (Shape::Record(record), Value::Object(map)) if !record.atomic => Parts::Fields(map),
        (Shape::List(list), Value::Array(items)) if list.identity != Identity::Atomic => Parts::Items(list, items),
        _ => Parts::Leaf,
    }
}

/// The fields that applying `config` claims. Fails with a path and a cause if the items of a list cannot be told apart.
pub(super) fn claimed(node: &Node, config: &Value) -> Result<Map, String> {
    let mut steps = Map::new();
    let within = |step: &str, node, value| claimed(node, value).map_err(|why| set::readable(step) + &why);
    match parts(node, config) {
        Parts::Leaf => {}
        Parts::Fields(map) => {
            for (name, value) in map {
                let (step, child) = (field_step(name), node.child(name));
                let is_member = node.field(name).is_none()
                    || matches!(parts(child, value), Parts::Leaf)
                    || value.as_object().is_some_and(Map::is_empty);
                if let Some(place) = set::place(is_member, within(&step, child, value)?) {
                    steps.insert(step, place.into());
                }
            }
        }
        Parts::Items(list, items) => {
            for (index, item) in items.iter().enumerate() {
                let step = item_step(list, item).ok_or_else(|| {
                    format!(": element {index}: associative list with keys has an element that omits all key fields")
                })?;
                if steps.contains_key(&step) {
                    return Err(format!(": duplicate entries for key {}", set::readable(&step)));
                }
                let below = if list.identity == Identity::Set { Map::new() } else { within(&step, &list.items, item)? };
                steps.insert(step, set::place(true, below).into());
            }
        }
    }
    Ok(steps)
}

/// Go writes some lists even when they are empty, such as `containers`, so nobody comes to own them by adding them.
fn implied_list(parent: &Node, name: &str) -> Option<&'static Value> {
    static EMPTY: Value = Value::Array(Vec::new());
    let field = parent.field(name).filter(|field| field.empty == Empty::Keep && parent.constraints.is_none())?;
    matches!(parts(&field.node, &EMPTY), Parts::Items(..)).then_some(&EMPTY)
}

#[derive(Default)]
pub(super) struct Difference {
    /// Added or modified.
    pub changed: Map,
    /// Each stands for all that lay under it.
    pub removed: Map,
}

impl Difference {
    pub fn of_objects(root: &Node, old: &Value, new: &Value, ignored: &[&str]) -> Self {
        let mut difference = Self::default();
        if let (Value::Object(old), Value::Object(new)) = (old, new) {
            difference.fields(root, Some(old), new, ignored);
        }
        difference
    }

    fn fields(&mut self, node: &Node, old: Option<&Map>, new: &Map, ignored: &[&str]) {
        for (name, value) in new.iter().filter(|(name, _)| !ignored.contains(&name.as_str())) {
            let before = old.and_then(|old| old.get(name).or_else(|| implied_list(node, name)));
            if before != Some(value) {
                self.step(field_step(name), node.child(name), before, value);
            }
        }
        for name in old
            .into_iter()
            .flat_map(Map::keys)
            .filter(|name| !new.contains_key(*name) && !ignored.contains(&name.as_str()))
        {
            self.removed.insert(field_step(name), Map::new().into());
        }
    }

    fn items(&mut self, list: &List, old: &[Value], new: &[Value]) {
        let mut pairs: BTreeMap<String, [Vec<&Value>; 2]> = BTreeMap::new();
        for (side, items) in [old, new].into_iter().enumerate() {
            for (step, item) in items.iter().filter_map(|item| Some((item_step(list, item)?, item))) {
                pairs.entry(step).or_default()[side].push(item);
            }
        }
        for (step, [old, new]) in pairs.into_iter().filter(|(_, [old, new])| old != new) {
            match (&*old, &*new) {
                (_, []) => drop(self.removed.insert(step, Map::new().into())),
                ([] | [_], [item]) if list.identity != Identity::Set => {
                    self.step(step, &list.items, old.first().copied(), item);
                }
                // Items that share a key are owned together.
                _ => drop(self.changed.insert(step, Map::new().into())),
            }
        }
    }

    /// Records how the value under one step differs.
    fn step(&mut self, step: String, node: &Node, old: Option<&Value>, new: &Value) {
        let mut below = Self::default();
        let is_itself_changed = match (old.map(|old| parts(node, old)), parts(node, new)) {
            (Some(Parts::Fields(old)), Parts::Fields(new)) => {
                below.fields(node, Some(old), new, &[]);
                false
            }
            (Some(Parts::Items(_, old)), Parts::Items(list, new)) => {
                below.items(list, old, new);
                false
            }
            (before, after) => {
                match (before, after) {
                    (_, Parts::Fields(new)) => below.fields(node, None, new, &[]),
                    (_, Parts::Items(list, new)) => below.items(list, &[], new),
                    (Some(Parts::Fields(old)), Parts::Leaf) => below.fields(node, Some(old), &Map::new(), &[]),
                    _ => {}
                }
                true
            }
        };
        if !below.removed.is_empty() {
            self.removed.insert(step.clone(), below.removed.into());
        }
        if let Some(place) = set::place(is_itself_changed, below.changed) {
            self.changed.insert(step, place.into());
        }
    }
}
