//! A write as webhooks and expressions see it.

use std::borrow::Cow;
use std::sync::Arc;

use muster_access::{Attempt, Target, account_user, is_allowed};
use muster_kinds::Kind;
use muster_model::{Object, State, User};
use muster_registry::{Operation, Review};
use muster_schema::cel::{self, Binding, Datum, Question};
use serde_json::{Value, json};

pub(crate) struct Subject<'a> {
    /// An `AdmissionRequest` without its uid and objects.
    pub request: Value,
    pub object: Option<Cow<'a, Value>>,
    pub old: Option<Cow<'a, Value>>,
}

pub(crate) fn operation_name(operation: Operation) -> &'static str {
    match operation {
        Operation::Create => "CREATE",
        Operation::Update => "UPDATE",
        Operation::Delete => "DELETE",
        Operation::Connect => "CONNECT",
    }
}

impl<'a> Subject<'a> {
    /// `shown_as` is the version that was matched, which may not be the one that was written.
    pub fn new(review: &Review<'a>, shown_as: &Kind, object: Option<&'a Value>) -> Self {
        let kind_of = |kind: &Kind| {
            let (api_version, name) = foreign_body(review).unwrap_or((&kind.api_version, &kind.kind));
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            json!({"group": group, "version": version, "kind": name})
        };
        let resource_of = |kind: &Kind| json!({"group": kind.group, "version": kind.version, "resource": kind.plural});
        let options = match review.operation {
            Operation::Create => Some("CreateOptions"),
            Operation::Update => Some("UpdateOptions"),
            Operation::Delete => Some("DeleteOptions"),
            Operation::Connect => None,
        };
        let mut request = json!({
            "kind": kind_of(shown_as), "resource": resource_of(shown_as),
            "requestKind": kind_of(review.kind), "requestResource": resource_of(review.kind),
            "operation": operation_name(review.operation), "userInfo": review.user, "dryRun": review.dry_run,
            "options": options.map(|kind| json!({"apiVersion": "meta.k8s.io/v1", "kind": kind})),
        });
        let (key, subresource) = (review.key, review.subresource);
        for (field, text) in [
            ("name", &*key.name),
            ("namespace", &key.namespace),
            ("subResource", subresource),
            ("requestSubResource", subresource),
        ] {
            if !text.is_empty() {
                request[field] = text.into();
            }
        }
        let show = |object| convert(review, Cow::Borrowed(object), review.kind, shown_as);
        Self { request, object: object.map(show), old: review.old.map(show) }
    }

    /// The values of [`cel::WEBHOOK_NAMES`].
    pub fn bindings(&self, review: &Review) -> Vec<Binding<'static>> {
        let datum = |object: &Option<Cow<Value>>| object.as_deref().map_or(Datum::Null, cel::from_json);
        let (state, user) = (review.state.clone(), review.user.clone());
        let decide: cel::Decide = Arc::new(move |question| answer(&state, &user, question));
        let own_resource = [
            ("group", &*review.kind.group),
            ("resource", &review.kind.plural),
            ("subresource", review.subresource),
            ("namespace", &review.key.namespace),
            ("name", &review.key.name),
        ];
        let own_resource = own_resource.map(|(part, text)| (part.to_owned(), text.to_owned())).into();
        vec![
            ("object", Ok(datum(&self.object))),
            ("oldObject", Ok(datum(&self.old))),
            ("request", Ok(cel::from_json(&self.request))),
            ("authorizer", Ok(cel::authorizer(decide.clone(), Question::new()))),
            ("authorizer.requestResource", Ok(cel::authorizer(decide, own_resource))),
        ]
    }
}

/// The API version and kind of a subresource that has its own, such as `scale`.
pub(crate) fn foreign_body(review: &Review) -> Option<(&'static str, &'static str)> {
    review.kind.subresource(review.subresource)?.body
}

/// Takes a normalized object from one version of its kind to another.
pub(crate) fn convert<'v>(review: &Review, object: Cow<'v, Value>, from: &Kind, to: &Kind) -> Cow<'v, Value> {
    if from.api_version == to.api_version || foreign_body(review).is_some() {
        return object;
    }
    Cow::Owned(to.from_stored(&Object::encode(from.resource.clone(), from.to_stored(object.into_owned()), 0)))
}

fn answer(state: &State, requester: &User, question: &Question) -> bool {
    let part = |name: &str| question.get(name).map_or("", String::as_str);
    let account = part("serviceAccount").split_once(':').map(|(namespace, name)| account_user(namespace, name));
    let target = match part("path") {
        "" => Target::Objects {
            group: part("group"),
            resource: part("resource"),
            subresource: part("subresource"),
            name: part("name"),
        },
        path => Target::Path(path),
    };
    let user = account.as_ref().unwrap_or(requester);
    is_allowed(state, user, &Attempt { verb: part("check"), namespace: part("namespace"), target })
}
