//! Mutating and validating webhooks.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_kinds::Kind;
use muster_model::{ApiError, Resource, State, Text, stable_hash};
use muster_registry::{Call, Interrupt, Review};
use muster_schema::cel::Budget;
use muster_schema::{Patch, Schema, decode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::FailurePolicy;
use crate::conditions::{Condition, all_hold};
use crate::matching::Matching;
use crate::subject::{Subject, convert, foreign_body};
use crate::target::ClientConfig;

const MAX_WARNINGS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    webhooks: Vec<Webhook>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    name: Text,
    client_config: ClientConfig,
    #[serde(flatten)]
    matching: Matching,
    match_conditions: Vec<Condition>,
    failure_policy: FailurePolicy,
    timeout_seconds: u64,
    admission_review_versions: Vec<Text>,
    reinvocation_policy: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    uid: Text,
    allowed: bool,
    status: Option<Status>,
    patch: Option<String>,
    patch_type: Option<Text>,
    warnings: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
    reason: Text,
    message: String,
    details: Value,
}

/// A webhook's consent.
struct Consent<'a> {
    /// The version in which it saw the object, and to which its patch applies.
    kind: &'a Kind,
    patch: Option<Patch>,
}

fn webhooks(state: &State, resource: Resource) -> impl Iterator<Item = &Webhook> {
    state.all(resource).flat_map(|configuration| &configuration.view::<Configuration>().webhooks)
}

pub(crate) fn validate(review: &mut Review, object: Option<&Value>) -> Result<(), Interrupt> {
    webhooks(review.state, Resource::ValidatingWebhookConfigurations)
        .try_for_each(|hook| hook.consult(review, object).map(drop))
}

pub(crate) fn mutate(review: &mut Review, mut object: Option<&mut Value>) -> Result<bool, Interrupt> {
    let mut changes = 0;
    // Each webhook that wants to hear of later changes, with how many there had been when it was done.
    let mut watchful = Vec::new();
    for hook in webhooks(review.state, Resource::MutatingWebhookConfigurations) {
        let Some(has_changed) = hook.mutate(review, object.as_deref_mut())? else { continue };
        changes += usize::from(has_changed);
        if hook.reinvocation_policy == "IfNeeded" {
            watchful.push((hook, changes));
        }
    }
    for (hook, seen) in watchful {
        if seen < changes && hook.mutate(review, object.as_deref_mut())? == Some(true) {
            changes += 1;
        }
    }
    Ok(changes > 0)
}

impl Webhook {
    /// Whether it changed the object; none if it had no say.
    fn mutate(&self, review: &mut Review, object: Option<&mut Value>) -> Result<Option<bool>, Interrupt> {
        let Some(Consent { kind, patch }) = self.consult(review, object.as_deref())? else { return Ok(None) };
        let Some(patch) = patch else { return Ok(Some(false)) };
        let broken = |why: &str| ApiError::internal(format!("admission webhook {:?} {why}", self.name));
        let object = object
            .ok_or_else(|| broken("attempted to modify the object, which is not supported for this operation"))?;

        let foreign = foreign_body(review).map(|(api_version, kind)| {
            // The options of a connection are not in the table; the server checks them.
            Schema::built_in(api_version, kind).unwrap_or_else(Schema::free_form)
        });
        let schema = foreign.as_ref().unwrap_or_else(|| kind.schema());
        let shown = convert(review, Cow::Borrowed(object), review.kind, kind).into_owned();
        let patched =
            schema.patch(shown, &patch).and_then(|mut patched| schema.normalize(&mut patched).map(|_| patched));
        let mut patched = patched.map_err(|why| broken(&format!("sent a patch that cannot be applied: {why}")))?;
        if foreign.is_none() {
            kind.apply_defaults(&mut patched);
        }
        let patched = convert(review, Cow::Owned(patched), kind, review.kind).into_owned();
        Ok(Some(std::mem::replace(object, patched) != *object))
    }

    /// None if the write does not concern it, or it failed and may be ignored.
    fn consult<'a>(&self, review: &mut Review<'a>, object: Option<&Value>) -> Result<Option<Consent<'a>>, Interrupt> {
        let Some(kind) = self.matching.kind(review, object) else { return Ok(None) };
        let unless_ignored = |error: ApiError| match self.failure_policy {
            FailurePolicy::Fail => Err(error.into()),
            FailurePolicy::Ignore => Ok(None),
        };
        let subject = Subject::new(review, kind, object);
        if !self.match_conditions.is_empty() {
            match all_hold(&self.match_conditions, &subject.bindings(review), &mut Budget::default()) {
                Ok(true) => {}
                Ok(false) => return Ok(None),
                Err(why) => return unless_ignored(ApiError::forbidden(&review.key.resource, &review.key.name, why)),
            }
        }

        // The uid ties an answer to its webhook, even if the configuration changes while the write waits.
        let draw = stable_hash(format!("{}/{}", review.seed, self.name).as_bytes());
        let uid = uuid::Builder::from_random_bytes((u128::from(draw) << 64 | u128::from(review.seed)).to_le_bytes());
        let uid = uid.into_uuid().to_string();
        let answer = match self.client_config.call(review.state, self.timeout_seconds, draw) {
            Ok(call) => review.calls.ask(|| Call { body: self.body(subject, &uid), ..call })?,
            Err(why) => Err(why),
        };
        let answer = answer.map_err(|why| format!("failed to call webhook: {why}"));
        let (response, patch) = match answer.and_then(|answer| read(answer, &uid)) {
            Ok(read) => read,
            Err(why) => {
                return unless_ignored(ApiError::internal(format!("failed calling webhook {:?}: {why}", self.name)));
            }
        };
        review.warnings.extend(response.warnings.into_iter().flatten().take(MAX_WARNINGS));
        if response.allowed { Ok(Some(Consent { kind, patch })) } else { Err(self.denial(response.status).into()) }
    }

    fn body(&self, subject: Subject, uid: &str) -> Value {
        let version = self.admission_review_versions.iter().find(|version| *version == "v1" || *version == "v1beta1");
        let mut request = subject.request;
        request["uid"] = uid.into();
        request["object"] = subject.object.map(Cow::into_owned).into();
        request["oldObject"] = subject.old.map(Cow::into_owned).into();
        let api_version = format!("admission.k8s.io/{}", version.map_or("v1", Text::as_str));
        let mut body = json!({"apiVersion": api_version, "kind": "AdmissionReview"});
        body["request"] = request;
        body
    }

    fn denial(&self, status: Option<Status>) -> ApiError {
        let Status { code, reason, message, details } = status.unwrap_or_default();
        let explanation = [message.as_str(), &reason].into_iter().find(|text| !text.is_empty());
        let explanation = explanation.map_or_else(|| " without explanation".to_owned(), |text| format!(": {text}"));
        ApiError {
            code: if (400..600).contains(&code) { code } else { 400 },
            message: format!("admission webhook {:?} denied the request{explanation}", self.name),
            details: if details.is_object() { details } else { Value::Null },
            reason,
        }
    }
}

fn read(answer: Value, uid: &str) -> Result<(Response, Option<Patch>), String> {
    let invalid = |why: &str| format!("received invalid webhook response: {why}");
    let response = Option::<Response>::deserialize(&answer["response"]).map_err(|why| invalid(&why.to_string()))?;
    let response = response.ok_or_else(|| invalid("webhook response was absent"))?;
    if response.uid != uid {
        return Err(invalid(&format!("expected response.uid={uid:?}, got {:?}", response.uid)));
    }
    let Some(encoded) = response.patch.as_ref().filter(|patch| !patch.is_empty() && response.allowed) else {
        return Ok((response, None));
    };
    if response.patch_type.as_deref() != Some("JSONPatch") {
        return Err(invalid("webhook returned response.patch but not response.patchType JSONPatch"));
    }
    let patch = match BASE64_STANDARD.decode(encoded).ok().and_then(|json| decode::json(json).ok()) {
        Some(Value::Null) => None,
        Some(Value::Array(operations)) => (!operations.is_empty()).then(|| Patch::Json(operations.into())),
        _ => return Err(invalid("response.patch is not a JSON patch in base64")),
    };
    Ok((response, patch))
}
