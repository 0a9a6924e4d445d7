//! Strategic merge patches: merge patches in which some lists merge by a key, steered by `$` directives.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::json::{self, Map};
use crate::node::{Node, Strategy};

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder/";
const DELETE_VALUES: &str = "$deleteFromPrimitiveList/";

/// A list in a patch may name one item many times, and each time may cost as much as that item is large.
const MAX_REVISITED_BYTES: usize = crate::MAX_BODY_BYTES;

type Outcome<T = ()> = Result<T, String>;

pub(super) fn run(root: &Node, target: &mut Value, patch: &Value) -> Outcome {
    merge(root, target, patch, &mut 0)
}

/// `revisited` adds up the sizes of the items that were merged into more than once.
fn merge(node: &Node, target: &mut Value, patch: &Value, revisited: &mut usize) -> Outcome {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => merge_object(node, target, patch, revisited),
        (target, _) => {
            *target = literal(patch).unwrap_or_default();
            Ok(())
        }
    }
}

fn merge_object(node: &Node, target: &mut Map, patch: &Map, revisited: &mut usize) -> Outcome {
    if let Some(directive) = patch.get(PATCH) {
        *target = match directive.as_str() {
            Some("replace") => literal_entries(patch),
            Some("delete") => Map::new(),
            _ => return Err(format!("unknown patch type: {directive}")),
        };
        return Ok(());
    }
    if let Some(retained) = patch.get(RETAIN_KEYS) {
        let invalid = || "invalid patch format of retainKeys".to_owned();
        let retained: HashSet<_> = retained.as_array().ok_or_else(invalid)?.iter().map(json::text).collect();
        if patch.iter().any(|(key, value)| !value.is_null() && !is_directive(key) && !retained.contains(key.as_str())) {
            return Err(invalid());
        }
        target.retain(|key, _| retained.contains(key.as_str()));
    }
    for (key, value) in patch {
        if let Some(name) = key.strip_prefix(DELETE_VALUES) {
            let doomed: HashSet<_> = value.as_array().ok_or("invalid patch format of primitive list")?.iter().collect();
            if let Some(Value::Array(items)) = target.get_mut(name) {
                items.retain(|item| !doomed.contains(item));
            }
        } else if let Some(name) = key.strip_prefix(SET_ORDER) {
            let order = value.as_array().ok_or("invalid patch format of setElementOrder list")?;
            if !patch.contains_key(name)
                && let Some(Value::Array(items)) = target.get_mut(name)
            {
                MergedList::of(node, name).merge(items, &[], Some(order), revisited)?;
            }
        } else if key != RETAIN_KEYS {
            let order = value.as_array().and_then(|_| patch.get(&format!("{SET_ORDER}{key}"))?.as_array());
            merge_field(node, target, key, value, order.map(Vec::as_slice), revisited)?;
        }
    }
    Ok(())
}

fn merge_field(
    parent: &Node,
    target: &mut Map,
    key: &str,
    patch: &Value,
    order: Option<&[Value]>,
    revisited: &mut usize,
) -> Outcome {
    let strategy = parent.field(key).map(|field| field.strategy).unwrap_or_default();
    match (target.get_mut(key), patch, strategy) {
        (Some(Value::Object(own)), Value::Object(patch), Strategy::Usual) => {
            merge_object(parent.child(key), own, patch, revisited)
        }
        (Some(Value::Array(own)), Value::Array(patch), Strategy::MergeValues | Strategy::MergeBy(_)) => {
            MergedList::of(parent, key).merge(own, patch, order, revisited)
        }
        _ => {
            match literal(patch) {
                Some(value) => target.insert(key.to_owned(), value),
                None => target.remove(key),
            };
            Ok(())
        }
    }
}

fn is_directive(key: &str) -> bool {
    key == PATCH || key == RETAIN_KEYS || key.starts_with(SET_ORDER) || key.starts_with(DELETE_VALUES)
}

/// What a part of a patch amounts to where there is nothing to merge it with.
fn literal(patch: &Value) -> Option<Value> {
    match patch {
        Value::Null => None,
        Value::Object(map) if map.contains_key(PATCH) => None,
        Value::Object(map) => Some(literal_entries(map).into()),
        Value::Array(items) => Some(items.iter().filter_map(literal).collect()),
        scalar => Some(scalar.clone()),
    }
}

fn literal_entries(patch: &Map) -> Map {
    let entries = patch.iter().filter(|(key, _)| !is_directive(key));
    entries.filter_map(|(key, value)| Some((key.clone(), literal(value)?))).collect()
}

struct MergedList<'a> {
    items: &'a Node,
    /// Without one, an item is its own key.
    key: Option<&'static str>,
}

impl<'a> MergedList<'a> {
    fn of(parent: &'a Node, name: &str) -> Self {
        let key = match parent.field(name).map(|field| field.strategy) {
            Some(Strategy::MergeBy(key)) => Some(key),
            _ => None,
        };
        Self { items: parent.child(name).items(), key }
    }

    fn key_of<'v>(&self, item: &'v Value) -> &'v Value {
        self.key.map_or(item, |key| &item[key])
    }

    fn declared_key<'v>(&self, item: &'v Value) -> Outcome<&'v Value> {
        match (self.key, self.key_of(item)) {
            (Some(key), Value::Null) => Err(format!("an item does not contain declared merge key: {key}")),
            (_, value) => Ok(value),
        }
    }

    /// Where each key first occurs.
    fn positions<'v>(&self, items: impl IntoIterator<Item = &'v Value>) -> HashMap<Value, usize> {
        let mut positions = HashMap::new();
        for (index, item) in items.into_iter().enumerate() {
            positions.entry(self.key_of(item).clone()).or_insert(index);
        }
        positions
    }

    fn merge(
        &self,
        target: &mut Vec<Value>,
        patch: &[Value],
        order: Option<&[Value]>,
        revisited: &mut usize,
    ) -> Outcome {
        let (mut plain, mut doomed, mut replaces) = (Vec::new(), HashSet::new(), false);
        for item in patch {
            match item.get(PATCH) {
                None => plain.push(item),
                Some(directive) if directive == "replace" => replaces = true,
                Some(directive) if directive == "delete" => drop(doomed.insert(self.declared_key(item)?)),
                Some(directive) => return Err(format!("unknown patch type: {directive}")),
            }
        }
        if replaces {
            *target = plain.into_iter().filter_map(literal).collect();
            return Ok(());
        }
        if let Some(order) = order.filter(|order| !order.is_empty()) {
            let mut rest = order.iter().map(|item| self.key_of(item));
            if !plain.iter().all(|item| rest.any(|key| key == self.key_of(item))) {
                return Err("the order in the patch list doesn't match the setElementOrder list".into());
            }
        }

        target.retain(|item| !doomed.contains(self.key_of(item)));
        if self.key.is_none() && !patch.is_empty() {
            let mut seen = HashSet::new();
            target.retain(|item| seen.insert(item.clone()));
        }
        let before = self.positions(&*target);
        let (mut positions, mut merged) = (before.clone(), HashSet::new());
        for item in &plain {
            let key = self.declared_key(item)?;
            if let Some(&index) = positions.get(key) {
                if !merged.insert(index) {
                    *revisited += json::size(&target[index]);
                }
                if *revisited > MAX_REVISITED_BYTES {
                    return Err("the patch names the same items of a list too often".into());
                }
                merge(self.items, &mut target[index], item, revisited)?;
            } else if let Some(item) = literal(item) {
                positions.insert(key.clone(), target.len());
                target.push(item);
            }
        }
        let wanted = order.map_or_else(|| self.positions(plain), |order| self.positions(order));
        *target = self.arranged(std::mem::take(target), &wanted, &before);
        Ok(())
    }

    /// The items that the patch names take its order. Each other item stays ahead of those it was ahead of:
    /// `[a, b, c]` patched with `[new, c]` gives `[new, a, b, c]`.
    fn arranged(
        &self,
        items: Vec<Value>,
        wanted: &HashMap<Value, usize>,
        before: &HashMap<Value, usize>,
    ) -> Vec<Value> {
        let mut arranged = Vec::with_capacity(items.len());
        let (mut named, mut others): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|item| wanted.contains_key(self.key_of(item)));
        let was = |item: &Value| before.get(self.key_of(item)).copied();
        named.sort_by_cached_key(|item| wanted.get(self.key_of(item)).copied());
        others.sort_by_cached_key(was);
        let mut others = others.into_iter().peekable();
        for item in named {
            let place = was(&item);
            while let Some(other) = others.next_if(|other| was(other).is_some_and(|own| Some(own) < place)) {
                arranged.push(other);
            }
            arranged.push(item);
        }
        arranged.extend(others);
        arranged
    }
}
