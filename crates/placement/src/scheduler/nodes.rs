//! Each node's room, and the pods that take it.

use std::collections::BTreeMap;

use muster_model::{Key, Object, Ref, Text};
use serde::Deserialize;

use super::shape::{Shape, Tenant};
use crate::resources::{Amounts, HostPort};

/// A node's position in [`Nodes`].
pub type Slot = usize;

/// When nodes are compared, a pod that asks for nothing weighs this much, so that such pods spread too.
const ASSUMED_CPU_MILLIS: i64 = 100;
const ASSUMED_MEMORY: i64 = 200 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Room {
    pub cpu_millis: i128,
    pub memory: i128,
    pods: i128,
    other: BTreeMap<Text, i128>,
}

impl Room {
    pub fn allocatable(node: &Object) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Sizes {
            allocatable: Amounts,
        }
        let mut amounts = node.parse_status::<Sizes>().allocatable;
        Self {
            cpu_millis: amounts.remove("cpu").unwrap_or_default().millis().into(),
            memory: amounts.remove("memory").unwrap_or_default().units().into(),
            pods: amounts.remove("pods").unwrap_or_default().units().into(),
            other: amounts.into_iter().map(|(name, amount)| (name, amount.units().into())).collect(),
        }
    }

    fn other(&self, name: &Text) -> i128 {
        self.other.get(name).copied().unwrap_or(0)
    }
}

#[derive(Default)]
pub struct Node {
    /// `None` while pods name a node that does not exist.
    pub object: Option<Ref>,
    pub room: Room,
    pub taken: Room,
    /// CPU and memory with the assumed requests.
    pub load: [i128; 2],
    pub tenants: BTreeMap<Key, Tenant>,
    ports: Vec<HostPort>,
}

pub fn load_of(shape: &Shape) -> [i128; 2] {
    let or = |asked: i64, assumed| i128::from(if asked == 0 { assumed } else { asked });
    [or(shape.cpu_millis, ASSUMED_CPU_MILLIS), or(shape.memory, ASSUMED_MEMORY)]
}

impl Node {
    pub fn add(&mut self, tenant: Tenant) {
        self.account(&tenant.shape, 1);
        self.ports.extend_from_slice(&tenant.shape.ports);
        self.tenants.insert(tenant.pod.key.clone(), tenant);
    }

    pub fn remove(&mut self, key: &Key) -> Option<Tenant> {
        let tenant = self.tenants.remove(key)?;
        if self.tenants.is_empty() {
            // An emptied map keeps a block, and with it a whole page that pods have left.
            self.tenants = BTreeMap::new();
        }
        self.account(&tenant.shape, -1);
        for port in &tenant.shape.ports {
            if let Some(index) = self.ports.iter().position(|held| held == port) {
                self.ports.swap_remove(index);
            }
        }
        Some(tenant)
    }

    fn account(&mut self, shape: &Shape, sign: i128) {
        self.taken.cpu_millis += sign * i128::from(shape.cpu_millis);
        self.taken.memory += sign * i128::from(shape.memory);
        self.taken.pods += sign;
        for (name, amount) in &shape.other_requests {
            *self.taken.other.entry(name.clone()).or_default() += sign * i128::from(*amount);
        }
        self.taken.other.retain(|_, amount| *amount != 0);
        for (load, more) in self.load.iter_mut().zip(load_of(shape)) {
            *load += sign * more;
        }
    }

    pub fn has_ports_for(&self, shape: &Shape) -> bool {
        !shape.ports.iter().any(|wanted| self.ports.iter().any(|held| held.clashes_with(wanted)))
    }

    pub fn has_room_for(&self, shape: &Shape) -> bool {
        self.shortages(shape, &self.taken).next().is_none()
    }

    /// The resources that would not suffice if `taken` were taken.
    pub fn shortages<'a>(&'a self, shape: &'a Shape, taken: &'a Room) -> impl Iterator<Item = &'a str> {
        let short = |asked: i64, taken: i128, room: i128| asked > 0 && taken + i128::from(asked) > room;
        let basic = [
            short(1, taken.pods, self.room.pods).then_some("pods"),
            short(shape.cpu_millis, taken.cpu_millis, self.room.cpu_millis).then_some("cpu"),
            short(shape.memory, taken.memory, self.room.memory).then_some("memory"),
        ];
        let other = shape.other_requests.iter();
        let other = other.filter(move |(name, asked)| short(*asked, taken.other(name), self.room.other(name)));
        basic.into_iter().flatten().chain(other.map(|(name, _)| name.as_str()))
    }
}

#[derive(Default)]
pub struct Nodes {
    pub slots: Vec<Node>,
    by_name: BTreeMap<Text, Slot>,
    vacant: Vec<Slot>,
}

impl Nodes {
    pub fn find(&self, name: &str) -> Option<Slot> {
        self.by_name.get(name).copied()
    }

    pub fn open(&mut self, name: &Text) -> Slot {
        *self.by_name.entry(name.clone()).or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                self.slots.push(Node::default());
                self.slots.len() - 1
            })
        })
    }

    /// Frees the name's slot if neither a Node nor a pod needs it.
    pub fn close(&mut self, name: &str) {
        let unused = |slot: &Slot| self.slots[*slot].object.is_none() && self.slots[*slot].tenants.is_empty();
        if let Some(slot) = self.find(name).filter(unused) {
            self.by_name.remove(name);
            self.vacant.push(slot);
        }
    }

    /// The nodes that exist, by name.
    pub fn registered(&self) -> impl Iterator<Item = (Slot, &Ref)> {
        self.by_name.values().filter_map(|slot| Some((*slot, self.slots[*slot].object.as_ref()?)))
    }
}
