//! Merges an applied configuration into an object, and removes what its manager gave up.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::fields::{Parts, parts};
use super::set::{self, field_step, item_step};
use crate::json::Map;
use crate::node::{List, Node, Shape};

pub(super) fn merge(node: &Node, live: &mut Value, config: Value) {
    let is_granular = !matches!(parts(node, live), Parts::Leaf);
    match (&mut *live, config, &node.shape) {
        (Value::Object(live), Value::Object(config), _) if is_granular => {
            for (name, value) in config {
                merge(node.child(&name), live.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(live), Value::Array(config), Shape::List(list)) if is_granular => {
            *live = merge_items(list, std::mem::take(live), config);
        }
        // A null claims no part of a struct or list, so it leaves those of other managers.
        (_, Value::Null, _) if is_granular => {}
        (_, config, _) => *live = config,
    }
}

/// The configuration's items come in its order. Each other item stays ahead of the next shared one:
/// `[a, x, b]` with `[new, b, a]` gives `[x, new, b, a]`.
fn merge_items(list: &List, live: Vec<Value>, config: Vec<Value>) -> Vec<Value> {
    let step_of = |item: &Value| item_step(list, item).unwrap_or_default();
    let wanted: Vec<String> = config.iter().map(step_of).collect();
    let is_wanted: HashSet<&String> = wanted.iter().collect();

    let mut shared: HashMap<String, Value> = HashMap::new();
    let mut row = Vec::new();
    for item in live {
        let step = step_of(&item);
        if is_wanted.contains(&step) {
            // Of several items with one key, none is the one that the configuration means.
            shared.entry(step.clone()).and_modify(|twin| *twin = Value::Null).or_insert(item);
            row.push(Err(step));
        } else {
            row.push(Ok(item));
        }
    }

    let anchors: Vec<&String> = wanted.iter().filter(|step| shared.contains_key(*step)).collect();
    let mut anchors = anchors.into_iter().peekable();
    let mut row = row.into_iter().peekable();
    let mut merged = Vec::new();
    for (step, item) in wanted.iter().zip(config) {
        let anchor = anchors.peek().copied();
        while let Some(passed) = row.next_if(|slot| anchor.is_none_or(|anchor| slot.as_ref().err() != Some(anchor))) {
            merged.extend(passed.ok());
        }
        anchors.next_if_eq(&step);
        let mut own = shared.remove(step).unwrap_or_default();
        merge(&list.items, &mut own, item);
        merged.push(own);
    }
    merged.extend(row.flatten());
    merged
}

/// Removes what `former` holds and no set in `owners` does.
pub(super) fn prune(node: &Node, value: &mut Value, former: &Map, owners: &[&Map]) {
    if former.is_empty() || matches!(parts(node, value), Parts::Leaf) {
        return;
    }
    let mut owners_by_step: HashMap<&str, Vec<&Map>> = HashMap::new();
    for (step, place) in owners.iter().flat_map(|owner| set::shared_steps(former, owner)) {
        owners_by_step.entry(step).or_default().push(place);
    }
    // A struct's field counts as held by whoever holds something in it; a map's entry or a list's item does not.
    let stays = |step: &str, is_named: bool, node: &Node, value: &mut Value| {
        let Some(former) = set::under(former, step) else { return true };
        let owners = owners_by_step.get(step).map_or(&[][..], Vec::as_slice);
        let holds = |place: &Map| is_named || set::is_member(place);
        if holds(former) && !owners.iter().any(|place| holds(place)) {
            return false;
        }
        prune(node, value, former, owners);
        true
    };
    match (value, &node.shape) {
        (Value::Object(map), _) => {
            map.retain(|name, value| stays(&field_step(name), node.field(name).is_some(), node.child(name), value));
        }
        (Value::Array(items), Shape::List(list)) => {
            items.retain_mut(|item| item_step(list, item).is_none_or(|step| stays(&step, false, &list.items, item)));
        }
        _ => {}
    }
}
