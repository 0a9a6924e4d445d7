//! Which writes a webhook, a policy or a binding is about.

use muster_kinds::Kind;
use muster_model::{Labels, Resource, Selector, Text};
use muster_registry::{Operation, Review};
use serde::Deserialize;
use serde_json::Value;

use crate::subject::operation_name;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Matching {
    #[serde(alias = "resourceRules")]
    rules: Vec<Rule>,
    exclude_resource_rules: Vec<Rule>,
    namespace_selector: Selector,
    object_selector: Selector,
    match_policy: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<Text>,
    api_groups: Vec<Text>,
    api_versions: Vec<Text>,
    resources: Vec<Text>,
    resource_names: Vec<Text>,
    scope: Text,
}

impl Matching {
    /// The version of the kind in which the write is to be shown, if it matches.
    pub fn kind<'a>(&self, review: &Review<'a>, object: Option<&Value>) -> Option<&'a Kind> {
        self.first_match(&self.rules, review).filter(|_| self.admits(review, object))
    }

    /// For a binding, which narrows its policy and needs no rules of its own.
    pub fn narrows_to(&self, review: &Review, object: Option<&Value>) -> bool {
        (self.rules.is_empty() || self.first_match(&self.rules, review).is_some()) && self.admits(review, object)
    }

    fn first_match<'a>(&self, rules: &[Rule], review: &Review<'a>) -> Option<&'a Kind> {
        let is_matched = |kind: &Kind| rules.iter().any(|rule| rule.matches(kind, review));
        if is_matched(review.kind) {
            return Some(review.kind);
        }
        let equivalents = review.catalog.all().filter(|kind| kind.resource == review.kind.resource);
        equivalents.map(|kind| &**kind).find(|kind| self.match_policy != "Exact" && is_matched(kind))
    }

    fn admits(&self, review: &Review, object: Option<&Value>) -> bool {
        let selects = |selector: &Selector, object: &Value| {
            // The options of a connection cannot have labels, so they do not even match `DoesNotExist`.
            let labels = || Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
            selector.is_empty() || (review.operation != Operation::Connect && selector.matches(&labels()))
        };
        let mut objects = object.into_iter().chain(review.old);
        let is_in_scope = if review.kind.resource == Resource::Namespaces {
            objects.clone().next().is_some_and(|namespace| selects(&self.namespace_selector, namespace))
        } else {
            let namespace = review.state.find(Resource::Namespaces, "", &review.key.namespace);
            namespace.is_none_or(|namespace| self.namespace_selector.matches(&namespace.meta.labels))
        };
        is_in_scope
            && objects.any(|object| selects(&self.object_selector, object))
            && self.first_match(&self.exclude_resource_rules, review).is_none()
    }
}

impl Rule {
    fn matches(&self, kind: &Kind, review: &Review) -> bool {
        let fits = |pattern: &str, actual: &str| pattern == "*" || pattern == actual;
        let lists = |patterns: &[Text], actual: &str| patterns.iter().any(|pattern| fits(pattern, actual));
        let is_resource = |pattern: &Text| {
            let (resource, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
            fits(resource, &kind.plural) && fits(subresource, review.subresource)
        };
        lists(&self.operations, operation_name(review.operation))
            && lists(&self.api_groups, &kind.group)
            && lists(&self.api_versions, &kind.version)
            && self.resources.iter().any(is_resource)
            && self.scope != if kind.namespaced { "Cluster" } else { "Namespaced" }
            && (self.resource_names.is_empty() || self.resource_names.contains(&review.key.name))
    }
}
