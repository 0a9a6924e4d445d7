//! Sets of pods, named by labels and namespaces, and an index from a pod to the sets that it may be in.

use std::collections::BTreeMap;

use muster_model::{Object, Ref, Resource, Selector, State, Text, stable_hash};

use crate::fit::PodTerm;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Crowd {
    selector: Selector,
    /// Each must admit a member's namespace.
    namespaces: Vec<Namespaces>,
}

/// Those that are named, and those that are selected.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Namespaces {
    names: Vec<Text>,
    selector: Option<Selector>,
}

impl Namespaces {
    fn admit(&self, name: &str, state: &State) -> bool {
        let selected = |selector: &Selector| {
            state.find(Resource::Namespaces, "", name).is_some_and(|found| selector.matches(&found.meta.labels))
        };
        self.names.iter().any(|own| own == name) || self.selector.as_ref().is_some_and(selected)
    }
}

impl Crowd {
    /// Without a selector it has no members.
    pub fn in_namespace(namespace: &str, selector: Option<&Selector>) -> Self {
        let names = selector.map(|_| namespace.into()).into_iter().collect();
        Self { selector: selector.cloned().unwrap_or_default(), namespaces: vec![Namespaces { names, selector: None }] }
    }

    /// `home` is the namespace of the pod that has the term.
    pub fn of_term(term: &PodTerm, home: &str) -> Self {
        match &term.label_selector {
            Some(selector) if !term.namespaces.is_empty() || term.namespace_selector.is_some() => Self {
                selector: selector.clone(),
                namespaces: vec![Namespaces {
                    names: term.namespaces.clone(),
                    selector: term.namespace_selector.clone(),
                }],
            },
            selector => Self::in_namespace(home, selector.as_ref()),
        }
    }

    /// The members of both.
    pub fn and(mut self, other: Self) -> Self {
        self.selector = self.selector.requirements().iter().chain(other.selector.requirements()).cloned().collect();
        self.namespaces.extend(other.namespaces);
        self
    }

    pub fn contains(&self, pod: &Object, state: &State) -> bool {
        self.selector.matches(&pod.meta.labels) && self.spans(pod.namespace(), state)
    }

    pub fn members<'a>(&self, state: &'a State) -> Vec<&'a Ref> {
        let select = |namespace| state.select(Resource::Pods, namespace, &self.selector);
        if let Some(namespace) = self.sole_namespace() {
            return if self.spans(namespace, state) { select(namespace) } else { Vec::new() };
        }
        let names = state.all(Resource::Namespaces).map(|namespace| namespace.name());
        names.filter(|name| self.spans(name, state)).flat_map(select).collect()
    }

    fn spans(&self, namespace: &str, state: &State) -> bool {
        self.namespaces.iter().all(|namespaces| namespaces.admit(namespace, state))
    }

    fn sole_namespace(&self) -> Option<&str> {
        self.namespaces.iter().find_map(|namespaces| match (namespaces.names.as_slice(), &namespaces.selector) {
            ([name], None) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Buckets in which each member will look.
    fn buckets(&self) -> Vec<u64> {
        let namespace = self.sole_namespace();
        let labelled: Vec<_> = self.selector.fixed_labels().map(|label| bucket(namespace, Some(label))).collect();
        if labelled.is_empty() { vec![bucket(namespace, None)] } else { labelled }
    }
}

fn bucket(namespace: Option<&str>, label: Option<(&str, &str)>) -> u64 {
    stable_hash((namespace, label))
}

/// Files each entry under one label that all of its crowd carries.
pub struct CrowdIndex<T>(BTreeMap<u64, Vec<T>>);

impl<T> Default for CrowdIndex<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: PartialEq> CrowdIndex<T> {
    pub fn insert(&mut self, crowd: &Crowd, entry: T) {
        let emptiest = crowd.buckets().into_iter().min_by_key(|bucket| self.0.get(bucket).map_or(0, Vec::len));
        self.0.entry(emptiest.unwrap_or_default()).or_default().push(entry);
    }

    pub fn remove(&mut self, crowd: &Crowd, entry: &T) {
        for bucket in crowd.buckets() {
            let Some(entries) = self.0.get_mut(&bucket) else { continue };
            entries.retain(|other| other != entry);
            if entries.is_empty() {
                self.0.remove(&bucket);
            }
        }
    }

    /// Includes every entry whose crowd contains `pod`.
    pub fn candidates<'a>(&'a self, pod: &'a Object) -> impl Iterator<Item = &'a T> {
        let namespaces = (!self.0.is_empty()).then(|| [Some(pod.namespace()), None]).into_iter().flatten();
        let buckets = namespaces.flat_map(|namespace| {
            pod.meta.labels.iter().map(Some).chain([None]).map(move |label| bucket(namespace, label))
        });
        buckets.filter_map(|bucket| self.0.get(&bucket)).flatten()
    }
}
