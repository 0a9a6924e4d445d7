//! Admission that users configure: validating policies, and mutating and validating webhooks.
//!
//! It makes no calls itself: it asks the registry for each, and is run again with the answer.

mod conditions;
mod matching;
mod policy;
mod subject;
mod target;
mod webhook;

use muster_model::{Resource, State};
use muster_registry::{Extension, Interrupt, Review};
use serde_json::Value;

const WEBHOOKS: [Resource; 2] = [Resource::MutatingWebhookConfigurations, Resource::ValidatingWebhookConfigurations];

/// Keeps nothing: compiled expressions live with the objects that hold them.
pub struct Admission;

impl Extension for Admission {
    fn may_call(&self, state: &State) -> bool {
        WEBHOOKS.into_iter().any(|resource| state.count(resource) > 0)
    }

    fn is_active(&self, state: &State) -> bool {
        self.may_call(state) || state.count(Resource::ValidatingAdmissionPolicyBindings) > 0
    }

    fn mutate(&mut self, review: &mut Review, object: Option<&mut Value>) -> Result<bool, Interrupt> {
        if is_exempt(review) { Ok(false) } else { webhook::mutate(review, object) }
    }

    fn validate(&mut self, review: &mut Review, object: Option<&Value>) -> Result<(), Interrupt> {
        if is_exempt(review) {
            return Ok(());
        }
        let audits = policy::enforce(review, object)?;
        let outcome = webhook::validate(review, object);
        // A write that waits for a call comes here again.
        if !matches!(outcome, Err(Interrupt::Call(_))) {
            audits.iter().for_each(|audit| audit.log(review));
        }
        outcome
    }
}

/// Whatever is configured, it stays possible to undo it.
fn is_exempt(review: &Review) -> bool {
    review.kind.group == "admissionregistration.k8s.io"
}

/// What to do when a webhook or an expression fails to give a verdict.
#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}
