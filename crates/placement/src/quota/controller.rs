//! Counts a namespace once for each quota, and from then on follows the changes.

use std::collections::BTreeMap;

use muster_model::pod::Health;
use muster_model::{Change, Controller, Key, Plan, Ref, Resource, Time, World};

use super::{Quota, QuotaStatus, subtract};
use crate::resources::{Amounts, add};

#[derive(Default)]
pub struct Quotas {
    accounts: BTreeMap<Key, Account>,
}

struct Account {
    quota: Ref,
    used: Amounts,
    /// Pods that are being deleted. Once overdue, as on a lost node, they no longer keep their replacements out.
    leaving: BTreeMap<Key, (Time, Amounts)>,
}

impl Account {
    fn enter(&mut self, object: &Ref) {
        let mut share = Quota::of(&self.quota).share(&object.key.resource, &object.to_value());
        add(&mut self.used, &share);
        if let Some(deletion) = object.meta.deletion.filter(|_| object.key.resource == Resource::Pods) {
            share.remove("count/pods");
            let overdue = deletion.plus_seconds(object.meta.deletion_grace_period_seconds.unwrap_or(0));
            self.leaving.insert(object.key.clone(), (overdue, share));
        }
    }

    fn withdraw(&mut self, object: &Ref) {
        subtract(&mut self.used, &Quota::of(&self.quota).share(&object.key.resource, &object.to_value()));
        self.leaving.remove(&object.key);
    }
}

fn counts_alike(before: &Ref, after: &Ref) -> bool {
    let standing = |pod: &Ref| (pod.meta.generation, pod.meta.deletion, Health::of(pod).has_ended());
    match after.key.resource {
        Resource::Pods => standing(before) == standing(after),
        Resource::Services | Resource::PersistentVolumeClaims => false,
        _ => true,
    }
}

impl Controller for Quotas {
    fn name(&self) -> &'static str {
        "resourcequota-controller"
    }

    fn notice(&mut self, change: &Change, _world: &World, wake: &mut Vec<Key>) {
        let (key, both) = (change.key(), change.before.as_ref().zip(change.after()));
        if key.resource == Resource::ResourceQuotas {
            if both.is_none_or(|(before, after)| Quota::of(before).spec != Quota::of(after).spec) {
                self.accounts.remove(key);
            }
            wake.push(key.clone());
        }
        if self.accounts.is_empty() || both.is_some_and(|(before, after)| counts_alike(before, after)) {
            return;
        }
        let accounts = self.accounts.range_mut(key.sibling(Resource::ResourceQuotas, "")..);
        for (quota, account) in accounts.take_while(|(quota, _)| quota.namespace == key.namespace) {
            if Quota::of(&account.quota).sources().contains(&key.resource) {
                change.before.iter().for_each(|before| account.withdraw(before));
                change.after().into_iter().for_each(|after| account.enter(after));
                wake.push(quota.clone());
            }
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(object) = world.state.get(key) else { return plan };
        let quota = Quota::of(object);
        let account = self.accounts.entry(key.clone()).or_insert_with(|| {
            let mut account = Account { quota: object.clone(), used: quota.nothing_used(), leaving: BTreeMap::new() };
            quota.subjects(&key.namespace, world.state).for_each(|subject| account.enter(subject));
            account
        });
        let mut status = QuotaStatus { hard: quota.spec.hard.clone(), used: account.used.clone() };
        for (overdue, share) in account.leaving.values() {
            if *overdue <= world.now { subtract(&mut status.used, share) } else { plan.wake_by(*overdue) }
        }
        if status != quota.status {
            plan.status(object, status);
        }
        plan
    }
}
