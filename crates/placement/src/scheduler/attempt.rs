//! One try at finding a node for one pod.

use muster_model::{Resource, World};

use super::filter::{Complaints, Diagnosis, Filter, Reason};
use super::nodes::Slot;
use super::preempt::{self, Preemption};
use super::shape::Tenant;
use super::storage::Storage;
use super::{Scheduler, score};

pub enum Verdict {
    Fits(Slot, Storage),
    Refused(Refusal),
}

#[derive(Default)]
pub struct Refusal {
    pub message: String,
    pub remedy: Remedy,
    pub labels_matter: bool,
    pub wants_company: bool,
}

#[derive(Default)]
pub enum Remedy {
    #[default]
    None,
    Preempt(Preemption),
    /// Pods on the nominated node are still leaving.
    Wait,
}

impl Scheduler {
    pub(super) fn attempt(&mut self, tenant: &Tenant, world: &World) -> Verdict {
        let (state, node_count) = (world.state, world.state.count(Resource::Nodes));
        let refused = |message| Verdict::Refused(Refusal { message, ..Refusal::default() });
        if node_count == 0 {
            return refused("no nodes available to schedule pods".into());
        }
        let storage = match Storage::of(tenant, &self.stock, state) {
            Ok(storage) => storage,
            Err(why) => return refused(format!("0/{node_count} nodes are available: {why}.")),
        };
        self.fleet.trim();
        let mut filter = Filter::new(tenant, &storage, &mut self.fleet, world);

        let mut promised = Vec::new();
        for nominee in self.queue.nominees_ahead_of(tenant) {
            if let Some(slot) = self.fleet.nodes.find(&nominee.nominated) {
                promised.push((slot, nominee.pod.key.clone()));
                self.fleet.place(slot, nominee, state);
            }
        }
        filter.heed_residents(&mut self.fleet, state);
        let nominated = self.fleet.nodes.find(&tenant.nominated).and_then(|slot| {
            let candidate = filter.candidates.allowed.iter().find(|candidate| candidate.slot == slot)?;
            filter.check(&self.fleet, slot).is_ok().then_some(*candidate)
        });
        let mut fitting = nominated.map_or_else(|| filter.search(&self.fleet, &mut self.cursor), |only| vec![only]);
        let refusal = fitting.is_empty().then(|| self.explain(&filter, world));
        for (slot, key) in &promised {
            self.fleet.lift(*slot, key, state);
        }
        // A nominee takes room, but may never arrive, so it satisfies no affinity.
        if !promised.is_empty() {
            fitting.retain(|candidate| filter.check(&self.fleet, candidate.slot).is_ok());
        }
        match score::best(tenant, &fitting, &mut self.fleet, world) {
            Some(slot) => Verdict::Fits(slot, storage),
            None => Verdict::Refused(refusal.unwrap_or_else(|| {
                let message = filter.diagnose(&self.fleet).complaints.message(node_count);
                Refusal { message, remedy: Remedy::None, labels_matter: true, wants_company: true }
            })),
        }
    }

    fn explain(&mut self, filter: &Filter, world: &World) -> Refusal {
        let (tenant, node_count) = (filter.tenant, world.state.count(Resource::Nodes));
        let Diagnosis { complaints, reasons, crowded } = filter.diagnose(&self.fleet);
        let nominated = self.fleet.nodes.find(&tenant.nominated).filter(|slot| crowded.contains(slot));
        let mut neighbours = nominated.into_iter().flat_map(|slot| self.fleet.nodes.slots[slot].tenants.values());
        let remedy = if !tenant.shape.may_preempt {
            Err("not eligible due to preemptionPolicy=Never.".to_owned())
        } else if neighbours.any(|other| other.pod.meta.is_deleting() && other.shape.priority < tenant.shape.priority) {
            Ok(Remedy::Wait)
        } else {
            let found = preempt::find(filter, &crowded, &mut self.fleet, world.state);
            found.map(Remedy::Preempt).map_err(|complaints| Complaints::message(&complaints, node_count))
        };
        let mut message = complaints.message(node_count);
        if let Err(why) = &remedy {
            message += &format!(" no new claims to deallocate, preemption: {why}");
        }
        Refusal {
            message,
            remedy: remedy.unwrap_or_default(),
            labels_matter: reasons.keys().any(|reason| *reason >= Reason::ClaimInUse),
            wants_company: reasons.contains_key(&Reason::Spread) || reasons.contains_key(&Reason::Affinity),
        }
    }
}
