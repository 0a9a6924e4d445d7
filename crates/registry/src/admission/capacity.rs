//! Limit ranges, quotas and disruption budgets.

use muster_model::{ApiError, Ref, Resource, World, encoded};
use muster_placement::{budget, limit_range, quota, volumes};
use serde_json::Value;

use crate::transaction::Transaction;

impl Transaction<'_> {
    /// Charges the namespace's quotas, so nothing may refuse the write after this. If storing it fails, the quota
    /// controller gives the amount back.
    pub(super) fn claim_capacity(&mut self, object: &Value, old: Option<&Value>) -> Result<(), ApiError> {
        if self.key.namespace.is_empty() || self.subresource == "status" {
            return Ok(());
        }
        let claim = self.state().get(&self.key).filter(|_| self.key.resource == Resource::PersistentVolumeClaims);
        if claim.is_some_and(|claim| volumes::outgrows_class(claim, object, self.state())) {
            return Err(self.forbidden(
                "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must \
                 support resize",
            ));
        }
        limit_range::check(&self.key, object, old, self.state()).map_err(|why| self.forbidden(why))?;
        let charged = quota::charge(&self.key, object, old, self.state()).map_err(|why| self.forbidden(why))?;
        for (quota, status) in charged.into_iter().filter(|_| !self.options.dry_run) {
            self.ledger.put_status(&quota, &encoded(&status));
        }
        Ok(())
    }

    /// A refusal may leave a mark on the pod, which starts its replacement.
    pub fn permit_eviction(&mut self, pod: &Ref, dry_run: bool) -> Result<(), ApiError> {
        let locate = |api_version: &str, kind: &str| crate::registry::locate(self.catalog, api_version, kind);
        let world = World { state: self.state(), now: self.now, behaviour: &self.settings.behaviour, locate: &locate };
        let Err(denial) = budget::permit_eviction(pod, &world) else { return Ok(()) };
        if let Some((annotation, until)) = denial.surge.filter(|_| !dry_run) {
            let mut marked = pod.draft();
            marked.edit_metadata(|metadata| metadata["annotations"][annotation] = until.to_string().into());
            self.store(marked.finish(self.revision()), Some(pod))?;
        }
        Err(denial.error)
    }
}
