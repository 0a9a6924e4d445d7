//! The objects that a list, watch or delete-collection is about.

use muster_kinds::{Filter, Kind};
use muster_model::{ApiError, Key, Ref, Resource, State, Text};

use crate::call::Call;

pub(crate) struct Scope {
    pub resource: Resource,
    /// `None` for all of them.
    pub namespace: Option<Text>,
    /// From the path of an old-style watch.
    name: Text,
    pub filter: Filter,
}

impl Scope {
    pub fn of(call: &Call, kind: &Kind) -> Result<Self, ApiError> {
        let filter = Filter::parse(kind, call.query.text("labelSelector"), call.query.text("fieldSelector"))?;
        let namespace =
            Some(call.route.namespace.clone()).filter(|namespace| !namespace.is_empty() || !kind.namespaced);
        Ok(Self { resource: kind.resource.clone(), namespace, name: call.route.name.clone(), filter })
    }

    pub fn contains(&self, object: &Ref) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == object.key.namespace)
            && (self.name.is_empty() || self.name == object.key.name)
            && self.filter.matches(object)
    }

    /// In order, from a namespace and name onwards, through the narrowest index that applies.
    pub fn starting_at<'a>(&'a self, state: &'a State, start: (Text, Text)) -> impl Iterator<Item = &'a Ref> {
        let resource = self.resource.clone();
        let node = self.filter.fixed_field("spec.nodeName").filter(|_| resource == Resource::Pods);
        let start = start.max((self.namespace.clone().unwrap_or_default(), Text::default()));
        let start = Key::new(resource.clone(), start.0, start.1);
        let candidates: Box<dyn Iterator<Item = &Ref>> =
            match (&self.namespace, self.filter.fixed_field("metadata.name"), node) {
                (Some(namespace), Some(name), _) => Box::new(state.find(resource, namespace, name).into_iter()),
                (_, _, Some(node)) => Box::new(state.pods_on(node)),
                (Some(namespace), ..) if self.filter.labels().fixed_labels().next().is_some() => {
                    Box::new(state.select(resource, namespace, self.filter.labels()).into_iter())
                }
                (Some(namespace), ..) => Box::new(
                    state.starting_at(start.clone()).take_while(move |object| object.key.namespace == *namespace),
                ),
                (None, ..) => Box::new(state.starting_at(start.clone())),
            };
        candidates.skip_while(move |object| object.key < start).filter(|object| self.contains(object))
    }

    pub fn objects(&self, state: &State) -> Vec<Ref> {
        self.starting_at(state, Default::default()).cloned().collect()
    }
}
