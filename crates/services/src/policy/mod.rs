//! NetworkPolicy for the pods of one node. Rules name groups of pods, so a pod that comes or goes changes one member
//! of each group that selects it, and no rule.

mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use muster_model::pod::Health;
use muster_model::{Change, Object, Ref, Resource, State, Text};

use self::rules::Query;
pub use self::rules::{Allow, Block, PodRules, Ports};
use crate::views::PodSpec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub group: u32,
    pub address: Ipv4Addr,
    /// Set in a group that stands for a named port.
    pub port: Option<u16>,
}

#[derive(Debug, Default)]
pub struct PolicyTable {
    /// This node's pods by uid. Their addresses are known here before their status shows them.
    local: BTreeMap<Text, Local>,
    groups: BTreeMap<Query, Group>,
    groups_made: u32,
    members: Members,
    stale: BTreeSet<Text>,
    /// The rules that changed, by the pod's address; `None` for a pod that left.
    changed: BTreeMap<Ipv4Addr, Option<PodRules>>,
}

#[derive(Debug)]
struct Local {
    pod: Ref,
    address: Ipv4Addr,
    queries: BTreeSet<Query>,
}

#[derive(Debug)]
struct Group {
    id: u32,
    /// How many local pods have a rule that names it.
    users: usize,
    pods: BTreeMap<Text, Member>,
}

/// Counted, since a pod that is gone and a new one can show the same address for a moment.
#[derive(Debug, Default)]
struct Members {
    counts: BTreeMap<Member, usize>,
    changed: BTreeMap<Member, bool>,
}

/// What changed since the last update.
#[derive(Debug, Default)]
pub struct PolicyChanges {
    /// By the pod's address; `None` for a pod that left.
    pub pods: BTreeMap<Ipv4Addr, Option<PodRules>>,
    /// Whether each is a member now.
    pub members: BTreeMap<Member, bool>,
}

impl Members {
    fn replace(&mut self, old: Option<Member>, new: Option<Member>) {
        if old == new {
            return;
        }
        if let Some(new) = new {
            *self.counts.entry(new).or_default() += 1;
            self.changed.insert(new, true);
        }
        if let Some(old) = old
            && let Some(count) = self.counts.remove(&old)
        {
            self.counts.extend((count > 1).then_some((old, count - 1)));
            self.changed.insert(old, count > 1);
        }
    }
}

impl Group {
    fn consider(&mut self, query: &Query, state: &State, pod: &Object, at: Option<Ipv4Addr>, members: &mut Members) {
        let selected = at.filter(|_| query.matches(state, pod.namespace(), &pod.meta.labels));
        let member = selected.and_then(|address| {
            let spec = Some(PodSpec::of(pod)).filter(|spec| !spec.host_network)?;
            let port = match &query.port {
                Some((name, protocol)) => Some(spec.named_port(name, *protocol)?),
                None => None,
            };
            Some(Member { group: self.id, address, port })
        });
        let old = match member {
            Some(member) => self.pods.insert(pod.meta.uid.clone(), member),
            None => self.pods.remove(&pod.meta.uid),
        };
        members.replace(old, member);
    }
}

fn reported_address(pod: &Object) -> Option<Ipv4Addr> {
    Some(Health::of(pod)).filter(|health| !health.has_ended())?.ip.parse().ok()
}

impl PolicyTable {
    pub fn attach(&mut self, state: &State, pod: &Ref, address: Ipv4Addr) {
        let queries = self.local.remove(&pod.meta.uid).map(|local| local.queries).unwrap_or_default();
        self.local.insert(pod.meta.uid.clone(), Local { pod: pod.clone(), address, queries });
        self.stale.insert(pod.meta.uid.clone());
        self.regroup(state, pod, Some(address));
    }

    pub fn detach(&mut self, state: &State, uid: &str) {
        let Some(local) = self.local.remove(uid) else { return };
        self.changed.insert(local.address, None);
        self.release(&local.queries);
        self.regroup(state, &local.pod, None);
    }

    /// `state` may be ahead of the change.
    pub fn notice(&mut self, state: &State, change: &Change) {
        let relabelled = change.before.as_ref().is_none_or(|before| before.meta.labels != change.object.meta.labels);
        match change.resource() {
            Resource::NetworkPolicies => {
                let governed = |local: &Local| change.sides().any(|policy| rules::selects(policy, &local.pod));
                self.stale.extend(self.local.iter().filter(|(_, local)| governed(local)).map(|(uid, _)| uid.clone()));
            }
            Resource::Namespaces if relabelled && !self.groups.is_empty() => {
                if change.object.name() == "kube-system" {
                    self.stale.extend(self.local.keys().cloned());
                }
                for pod in state.in_namespace(Resource::Pods, change.object.name()) {
                    self.regroup(state, pod, self.address_of(pod));
                }
            }
            Resource::Pods => self.notice_pod(state, change, relabelled),
            _ => {}
        }
    }

    fn notice_pod(&mut self, state: &State, change: &Change, relabelled: bool) {
        let pod = &change.object;
        if let Some(local) = self.local.get_mut(&pod.meta.uid) {
            local.pod = pod.clone();
            if relabelled {
                self.stale.insert(pod.meta.uid.clone());
                self.regroup(state, pod, self.address_of(pod));
            }
        } else if !self.groups.is_empty() {
            let address = change.after().and_then(|pod| reported_address(pod));
            if relabelled || address != change.before.as_deref().and_then(reported_address) {
                self.regroup(state, pod, address);
            }
        }
    }

    fn address_of(&self, pod: &Object) -> Option<Ipv4Addr> {
        self.local.get(&pod.meta.uid).map(|local| local.address).or_else(|| reported_address(pod))
    }

    fn regroup(&mut self, state: &State, pod: &Object, address: Option<Ipv4Addr>) {
        for (query, group) in &mut self.groups {
            group.consider(query, state, pod, address, &mut self.members);
        }
    }

    fn acquire(&mut self, state: &State, query: &Query) {
        if let Some(group) = self.groups.get_mut(query) {
            group.users += 1;
            return;
        }
        self.groups_made = self.groups_made.wrapping_add(1);
        let mut group = Group { id: self.groups_made, users: 1, pods: BTreeMap::new() };
        let candidates = match &query.namespaces {
            rules::Namespaces::Named(namespace) => state.select(Resource::Pods, namespace, &query.pods),
            rules::Namespaces::Matching(_) => state.all(Resource::Pods).collect(),
        };
        for pod in candidates {
            group.consider(query, state, pod, self.address_of(pod), &mut self.members);
        }
        self.groups.insert(query.clone(), group);
    }

    fn release(&mut self, queries: &BTreeSet<Query>) {
        for query in queries {
            let Some(group) = self.groups.get_mut(query) else { continue };
            group.users -= 1;
            if group.users == 0 {
                group.pods.values().for_each(|member| self.members.replace(Some(*member), None));
                self.groups.remove(query);
            }
        }
    }

    /// Compiles the pods that were touched. Every change up to `state` must have been noticed.
    pub fn update(&mut self, state: &State) -> PolicyChanges {
        for uid in std::mem::take(&mut self.stale) {
            let Some(local) = self.local.get_mut(&uid) else { continue };
            let (address, rules) = (local.address, rules::compile(state, &local.pod));
            let allowed = rules.ingress.iter().chain(&rules.egress).flatten();
            let queries: BTreeSet<Query> = allowed.filter_map(|allow| allow.group.clone()).collect();
            let previous = std::mem::replace(&mut local.queries, queries.clone());
            queries.iter().for_each(|query| self.acquire(state, query));
            self.release(&previous);
            let numbered = |allowed: Vec<Allow<Query>>| {
                let id = |query: Query| self.groups[&query].id;
                let number = |Allow { block, group, ports }| Allow { block, group: Option::map(group, id), ports };
                allowed.into_iter().map(number).collect()
            };
            let rules = PodRules { ingress: rules.ingress.map(numbered), egress: rules.egress.map(numbered) };
            self.changed.insert(address, Some(rules));
        }
        PolicyChanges { pods: std::mem::take(&mut self.changed), members: std::mem::take(&mut self.members.changed) }
    }
}
