//! Whether a node can take a pod, and if not, why.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_model::well_known::HASH_LABEL;
use muster_model::{Requirement, Selector, State, World};

use super::candidates::{Candidate, Candidates};
use super::fleet::{Fleet, Question, TallyId};
use super::nodes::{Room, Slot};
use super::shape::{Pull, Spread, Tenant};
use super::storage::Storage;
use crate::crowd::Crowd;

/// A search looks at this many nodes, and at more only until one fits.
pub const WINDOW: usize = 100;

/// In the order of the checks. Those from [`Self::ClaimInUse`] on depend on more than the pod's shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    NotNamed,
    Cordoned,
    Tainted,
    NotSelected,
    Ports,
    Resources,
    ClaimInUse,
    ClaimElsewhere,
    VolumeAffinity,
    VolumeZone,
    NoVolume,
    SpreadLabel,
    Spread,
    Affinity,
    AntiAffinity,
    Repelled,
}

impl Reason {
    fn text(self) -> &'static str {
        match self {
            Self::NotNamed => "didn't satisfy plugin(s) [NodeAffinity]",
            Self::Cordoned => "were unschedulable",
            Self::Tainted => "had untolerated taint(s)",
            Self::NotSelected => "didn't match Pod's node affinity/selector",
            Self::Ports => "didn't have free ports for the requested pod ports",
            Self::Resources => "had too little room",
            Self::ClaimInUse => {
                "unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by \
                 another pod"
            }
            Self::ClaimElsewhere => "couldn't use a ReadWriteOnce volume that is in use on another node",
            Self::VolumeAffinity => "didn't match PersistentVolume's node affinity",
            Self::VolumeZone => "had no available volume zone",
            Self::NoVolume => "didn't find available persistent volumes to bind",
            Self::SpreadLabel => "didn't match pod topology spread constraints (missing required label)",
            Self::Spread => "didn't match pod topology spread constraints",
            Self::Affinity => "didn't match pod affinity rules",
            Self::AntiAffinity => "didn't match pod anti-affinity rules",
            Self::Repelled => "didn't satisfy existing pods anti-affinity rules",
        }
    }
}

/// How many nodes were turned down for what.
#[derive(Default)]
pub struct Complaints(BTreeMap<String, usize>);

impl Complaints {
    pub fn add(&mut self, text: impl Into<String>, nodes: usize) {
        if nodes > 0 {
            *self.0.entry(text.into()).or_default() += nodes;
        }
    }

    pub fn add_reason(&mut self, reason: Reason, nodes: usize) {
        self.add(format!("node(s) {}", reason.text()), nodes);
    }

    pub fn add_shortage(&mut self, resource: &str, nodes: usize) {
        self.add(if resource == "pods" { "Too many pods".into() } else { format!("Insufficient {resource}") }, nodes);
    }

    pub fn message(&self, node_count: usize) -> String {
        let mut parts: Vec<_> = self.0.iter().map(|(text, nodes)| format!("{nodes} {text}")).collect();
        parts.sort();
        format!("0/{node_count} nodes are available: {}.", parts.join(", "))
    }
}

pub struct Diagnosis {
    pub complaints: Complaints,
    pub reasons: BTreeMap<Reason, usize>,
    /// The nodes on which removing pods might help.
    pub crowded: Vec<Slot>,
}

struct SpreadCheck {
    tally: TallyId,
    /// How far a domain may be above the emptiest before the pod arrives.
    slack: i64,
    min_domains: usize,
}

impl SpreadCheck {
    /// With 2, 2 and 1 pods in three zones and a `maxSkew` of 1, the slack is 0: only the third zone takes another.
    fn check(&self, fleet: &Fleet, slot: Slot) -> Result<(), Reason> {
        let tally = fleet.tally(self.tally);
        let here = tally.around(slot).ok_or(Reason::SpreadLabel)?;
        let fewest = if tally.domain_count() < self.min_domains { 0 } else { tally.fewest };
        ensure(i64::from(here - fewest) <= self.slack, Reason::Spread)
    }
}

pub fn ensure(holds: bool, otherwise: Reason) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// The members of a spread's crowd that will be left when the pod's rollout ends; `None` if that is all of them.
pub fn own_revision(spread: &Spread, tenant: &Tenant, world: &World) -> Option<Arc<Crowd>> {
    let revision = tenant.pod.meta.labels.get(HASH_LABEL).filter(|_| world.behaviour.keep_spread)?;
    let selector: Selector = [Requirement::equals(HASH_LABEL, revision)].into_iter().collect();
    Some(Arc::new(Crowd::clone(&spread.crowd).and(Crowd::in_namespace(tenant.pod.namespace(), Some(&selector)))))
}

pub fn spread_tally(spread: &Spread, crowd: Arc<Crowd>, fleet: &mut Fleet, state: &State) -> TallyId {
    let (topology, scope) = (spread.topology.clone(), Some(spread.scope.clone()));
    fleet.ask(Question { crowd, topology, scope, counts_terminating: false }, state)
}

pub fn affinity_tally(crowd: &Arc<Crowd>, topology: &str, fleet: &mut Fleet, state: &State) -> TallyId {
    let question = Question { crowd: crowd.clone(), topology: topology.into(), scope: None, counts_terminating: true };
    fleet.ask(question, state)
}

/// One pod's hard requirements, ready to be checked against many nodes.
pub struct Filter<'a> {
    pub tenant: &'a Tenant,
    pub candidates: Arc<Candidates>,
    storage: &'a Storage,
    spreads: Vec<SpreadCheck>,
    /// The same constraints among the pods of this one's revision. They are met where possible.
    revision_spreads: Vec<SpreadCheck>,
    companions: Vec<TallyId>,
    is_own_companion: bool,
    avoided: Vec<TallyId>,
    repelling: Vec<TallyId>,
}

impl<'a> Filter<'a> {
    pub fn new(tenant: &'a Tenant, storage: &'a Storage, fleet: &mut Fleet, world: &World) -> Self {
        let (shape, state) = (&tenant.shape, world.state);
        let (mut spreads, mut revision_spreads, mut companions, mut avoided) = (vec![], vec![], vec![], vec![]);
        for spread in shape.spreads.iter().filter(|spread| spread.hard) {
            let slack = spread.max_skew - i64::from(spread.crowd.contains(&tenant.pod, state));
            let mut check = |crowd| SpreadCheck {
                tally: spread_tally(spread, crowd, fleet, state),
                slack,
                min_domains: spread.min_domains,
            };
            spreads.push(check(spread.crowd.clone()));
            revision_spreads.extend(own_revision(spread, tenant, world).map(check));
        }
        for term in &shape.terms {
            match (term.pull, &shape.companions) {
                (Pull::Requires, Some(crowd)) => companions.push(affinity_tally(crowd, &term.topology, fleet, state)),
                (Pull::Forbids, _) => avoided.push(affinity_tally(&term.crowd, &term.topology, fleet, state)),
                _ => {}
            }
        }
        Self {
            candidates: fleet.candidates(&shape.rules, state),
            is_own_companion: shape.companions.as_ref().is_some_and(|crowd| crowd.contains(&tenant.pod, state)),
            repelling: Vec::new(),
            tenant,
            storage,
            spreads,
            revision_spreads,
            companions,
            avoided,
        }
    }

    /// Takes in the anti-affinity of the pods that are placed now.
    pub fn heed_residents(&mut self, fleet: &mut Fleet, state: &State) {
        let terms = fleet.terms_about(&self.tenant.pod, state).into_iter();
        self.repelling = terms.filter(|(term, _)| term.pull == Pull::Forbids).map(|(_, tally)| tally).collect();
    }

    pub fn check(&self, fleet: &Fleet, slot: Slot) -> Result<(), Reason> {
        let (node, shape) = (&fleet.nodes.slots[slot], &self.tenant.shape);
        ensure(node.has_ports_for(shape), Reason::Ports)?;
        ensure(node.has_room_for(shape), Reason::Resources)?;
        self.storage.check(fleet, slot)?;
        self.spreads.iter().try_for_each(|spread| spread.check(fleet, slot))?;
        let occupied = |id: &TallyId| fleet.tally(*id).around(slot).is_some_and(|pods| pods > 0);
        // The first pod of a group that wants its own company has nobody to join.
        let may_found = |id: &TallyId| {
            self.is_own_companion && fleet.tally(*id).total == 0 && fleet.tally(*id).around(slot).is_some()
        };
        ensure(self.companions.iter().all(occupied) || self.companions.iter().all(may_found), Reason::Affinity)?;
        ensure(!self.avoided.iter().any(occupied), Reason::AntiAffinity)?;
        ensure(!self.repelling.iter().any(occupied), Reason::Repelled)
    }

    /// Nodes that fit, from a window that starts at `cursor` and moves it on.
    pub fn search(&self, fleet: &Fleet, cursor: &mut usize) -> Vec<Candidate> {
        let allowed = &self.candidates.allowed;
        let (passed, ahead) = allowed.split_at(cursor.checked_rem(allowed.len()).unwrap_or(0));
        let (mut best, mut passable) = (Vec::new(), Vec::new());
        for (seen, candidate) in ahead.iter().chain(passed).enumerate() {
            if seen >= WINDOW && !best.is_empty() {
                *cursor = cursor.wrapping_add(seen);
                break;
            }
            if self.check(fleet, candidate.slot).is_ok() {
                let even = self.revision_spreads.iter().all(|spread| spread.check(fleet, candidate.slot).is_ok());
                if even { &mut best } else { &mut passable }.push(*candidate);
            }
        }
        if best.is_empty() { passable } else { best }
    }

    pub fn diagnose(&self, fleet: &Fleet) -> Diagnosis {
        let (mut reasons, mut crowded) = (self.candidates.refused.clone(), Vec::new());
        let (mut shortages, nothing) = (BTreeMap::<&str, usize>::new(), Room::default());
        for Candidate { slot, .. } in &self.candidates.allowed {
            let Err(reason) = self.check(fleet, *slot) else { continue };
            *reasons.entry(reason).or_default() += 1;
            let (node, shape) = (&fleet.nodes.slots[*slot], &self.tenant.shape);
            let is_crowded = match reason {
                Reason::Resources => {
                    node.shortages(shape, &node.taken).for_each(|name| *shortages.entry(name).or_default() += 1);
                    node.shortages(shape, &nothing).next().is_none()
                }
                Reason::Ports | Reason::ClaimInUse | Reason::Spread | Reason::AntiAffinity | Reason::Repelled => true,
                _ => false,
            };
            crowded.extend(is_crowded.then_some(*slot));
        }
        let mut complaints = Complaints::default();
        for (reason, nodes) in reasons.iter().filter(|(reason, _)| **reason != Reason::Resources) {
            complaints.add_reason(*reason, *nodes);
        }
        for (resource, nodes) in shortages {
            complaints.add_shortage(resource, nodes);
        }
        Diagnosis { complaints, reasons, crowded }
    }
}
