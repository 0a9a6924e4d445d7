use muster_model::pod::Health;
use muster_model::well_known::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use muster_model::{ApiError, DeleteOptions, Draft, Object, Propagation, Resource, Text};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::transaction::{Transaction, Written, take};
use crate::{Effect, Interrupt, Operation};

const DEFINITION_CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";
const PERMANENT_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];

/// Whether an object is being deleted and nothing holds it any longer.
pub(crate) fn is_released(object: &Object) -> bool {
    let meta = &object.meta;
    let is_emptied = || object.spec::<Value>()["finalizers"].as_array().is_none_or(Vec::is_empty);
    meta.is_deleting()
        && meta.deletion_grace_period_seconds.unwrap_or(0) == 0
        && meta.finalizers.is_empty()
        && (object.key.resource != Resource::Namespaces || is_emptied())
}

impl Transaction<'_> {
    pub fn delete(&mut self, options: &DeleteOptions) -> Written {
        let old = self.existing()?;
        self.check_preconditions(options, &old)?;
        if self.key.resource == Resource::Namespaces && PERMANENT_NAMESPACES.contains(&old.name()) {
            return Err(self.forbidden("this namespace may not be deleted").into());
        }
        self.review_deletion(&old)?;
        self.begin_deletion(options, |_| ())
    }

    fn review_deletion(&mut self, old: &Object) -> Result<(), Interrupt> {
        if self.extension.is_none() {
            return Ok(());
        }
        let old = self.kind.from_stored(old);
        self.review(Operation::Delete, Some(&old), |extension, review| extension.mutate(review, None))?;
        self.judge(Operation::Delete, None, Some(&old))
    }

    pub fn check_preconditions(&self, options: &DeleteOptions, old: &Object) -> Result<(), ApiError> {
        let Some(preconditions) = &options.preconditions else { return Ok(()) };
        self.check_uid(preconditions.uid.as_deref().unwrap_or_default(), old)?;
        let stored = old.meta.resource_version;
        match &preconditions.resource_version {
            Some(version) if version.parse() != Ok(stored) => Err(self.conflict(format!(
                "the ResourceVersion in the precondition ({version}) does not match the ResourceVersion in record \
                 ({stored}). The object might have been modified"
            ))),
            _ => Ok(()),
        }
    }

    /// Removes the object, or marks it if something holds it; `amend` then adds to the marked object.
    pub fn begin_deletion(&mut self, options: &DeleteOptions, amend: impl FnOnce(&mut Draft)) -> Written {
        let old = self.existing()?;
        let (grace, finalizers) = (grace_seconds(&old, options), finalizers(&old, options));
        let is_namespace = self.key.resource == Resource::Namespaces;
        // Watchers take a pod's deletion timestamp as the sign that it was deleted, so even its last state has one.
        let needs_mark = is_namespace || self.key.resource == Resource::Pods && !old.meta.is_deleting();
        if grace == 0 && finalizers.is_empty() && !needs_mark {
            return Ok(self.remove(old));
        }
        let before = old.meta.deletion_grace_period_seconds.unwrap_or(0);
        if old.meta.is_deleting() && grace >= before && *finalizers == *old.meta.finalizers {
            return Ok((old, Effect::Deleting));
        }

        let mut draft = old.draft();
        // A shorter grace period counts from the first request: 30 s asked at 12:00:00, then 5 s, ends at 12:00:05.
        let asked = old.meta.deletion.map_or(self.now, |deadline| deadline.plus_seconds(before.saturating_neg()));
        draft.edit_metadata(|metadata| {
            metadata["deletionTimestamp"] = json!(asked.plus_seconds(grace));
            if !is_namespace {
                metadata["deletionGracePeriodSeconds"] = grace.into();
            }
            if old.meta.generation > 0 && !old.meta.is_deleting() {
                metadata["generation"] = old.meta.generation.saturating_add(1).into();
            }
            take(metadata, "finalizers");
            if !finalizers.is_empty() {
                metadata["finalizers"] = json!(finalizers);
            }
        });
        if is_namespace {
            draft.edit_status(|status| status["phase"] = "Terminating".into());
        }
        amend(&mut draft);
        let object = draft.finish(self.revision());
        if is_released(&object) {
            return Ok(self.remove(object));
        }
        Ok((self.store(object, Some(&old))?, Effect::Deleting))
    }
}

/// Only a pod that may be running gets time, and a later request can only shorten it.
fn grace_seconds(object: &Object, options: &DeleteOptions) -> i64 {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Spec {
        termination_grace_period_seconds: i64,
    }
    if object.node.is_empty() || options.grace_period_seconds == Some(0) || Health::of(object).has_ended() {
        return 0;
    }
    let granted = object.meta.deletion_grace_period_seconds;
    let own = || object.spec::<Spec>().termination_grace_period_seconds;
    let asked = options.grace_period_seconds.or(granted).unwrap_or_else(own);
    if asked < 0 { 1 } else { asked }.min(granted.unwrap_or(i64::MAX))
}

fn finalizers(object: &Object, options: &DeleteOptions) -> Vec<Text> {
    let (resource, meta) = (&object.key.resource, &object.meta);
    let wanted = match options.propagation_policy {
        _ if *resource == Resource::Events => None,
        Some(Propagation::Background) => None,
        Some(Propagation::Foreground) => Some(FOREGROUND_FINALIZER),
        Some(Propagation::Orphan) => Some(ORPHAN_FINALIZER),
        None if meta.has_finalizer(FOREGROUND_FINALIZER) => Some(FOREGROUND_FINALIZER),
        None if meta.has_finalizer(ORPHAN_FINALIZER) => Some(ORPHAN_FINALIZER),
        None if matches!(resource, Resource::Jobs | Resource::ReplicationControllers) => Some(ORPHAN_FINALIZER),
        None => None,
    };
    let unwanted = |name: &str| [ORPHAN_FINALIZER, FOREGROUND_FINALIZER].contains(&name) && Some(name) != wanted;
    let cleanup =
        (*resource == Resource::CustomResourceDefinitions && !meta.is_deleting()).then_some(DEFINITION_CLEANUP);
    let added = wanted.into_iter().chain(cleanup).filter(|name| !meta.has_finalizer(name)).map(Text::new);
    meta.finalizers.iter().filter(|name| !unwanted(name)).cloned().chain(added).collect()
}
