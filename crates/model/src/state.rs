use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use crate::{Key, Object, Ref, Resource, Revision, Selector, Text, stable_hash};

/// Every object at one revision. A clone is a snapshot, and costs no more than a pointer's.
///
/// Listings are ordered by namespace and name.
#[derive(Clone, Debug, Default)]
pub struct State {
    revision: Revision,
    tables: OrdMap<Resource, Arc<Table>>,
    /// How many references there are to each owner. Every deletion asks for dependents, and this small tree spares
    /// nearly all of them a search of each table.
    references: OrdMap<u64, usize>,
}

/// Indexes are keyed by hash to keep them small, so a lookup checks what it finds.
#[derive(Clone, Debug, Default)]
struct Table {
    objects: OrdMap<(Text, Text), Ref>,
    /// By each owner's uid, and a pod by its node.
    linked: OrdMap<(u64, Text, Text), Ref>,
    /// Names by namespace and label. It holds no objects, so most writes leave it alone.
    labelled: OrdSet<(u64, Text)>,
}

fn owner_link(uid: &str) -> u64 {
    stable_hash(("owner", uid))
}

fn node_link(node: &str) -> u64 {
    stable_hash(("node", node))
}

fn links(object: &Object) -> impl Iterator<Item = (u64, Text, Text)> {
    let node = (object.key.resource == Resource::Pods).then(|| node_link(&object.node));
    let links = object.meta.owners.iter().map(|owner| owner_link(&owner.uid)).chain(node);
    links.map(|link| (link, object.key.namespace.clone(), object.key.name.clone()))
}

fn label_entries(object: &Object) -> impl Iterator<Item = (u64, Text)> {
    object.meta.labels.iter().map(|label| (stable_hash((object.namespace(), label)), object.key.name.clone()))
}

impl Table {
    fn reindex(&mut self, before: Option<&Ref>, after: Option<&Ref>) {
        let both = before.zip(after);
        if both.is_none_or(|(before, after)| before.node != after.node || before.meta.owners != after.meta.owners) {
            for link in before.into_iter().flat_map(|object| links(object)) {
                self.linked.remove(&link);
            }
        }
        if let Some(after) = after {
            self.linked.extend(links(after).map(|link| (link, after.clone())));
        }
        if both.is_none_or(|(before, after)| before.meta.labels != after.meta.labels) {
            for entry in before.into_iter().flat_map(|object| label_entries(object)) {
                self.labelled.remove(&entry);
            }
            self.labelled.extend(after.into_iter().flat_map(|object| label_entries(object)));
        }
    }

    fn linked(&self, link: u64) -> impl Iterator<Item = &Ref> + use<'_> {
        let entries = self.linked.range((link, Text::default(), Text::default())..);
        entries.take_while(move |(entry, _)| entry.0 == link).map(|(_, object)| object)
    }

    fn labelled(&self, label: u64) -> impl Iterator<Item = &Text> + use<'_> {
        self.labelled.range((label, Text::default())..).take_while(move |entry| entry.0 == label).map(|entry| &entry.1)
    }

    /// The label with the fewest objects, found by walking all candidates in step until one runs out.
    fn rarest(&self, labels: Vec<u64>) -> Option<u64> {
        if labels.len() < 2 {
            return labels.first().copied();
        }
        let mut walks: Vec<_> = labels.iter().map(|label| self.labelled(*label)).collect();
        loop {
            if let Some(index) = walks.iter_mut().position(|walk| walk.next().is_none()) {
                return Some(labels[index]);
            }
        }
    }
}

impl State {
    /// Rebuilds the state that held `objects` at `revision`.
    pub fn restore(revision: Revision, objects: impl IntoIterator<Item = Ref>) -> Self {
        let mut state = Self { revision, ..Self::default() };
        for object in objects {
            state.insert(object);
        }
        state
    }

    /// A snapshot that keeps no other resource's objects alive.
    pub fn only(&self, resource: &Resource) -> Self {
        let table = self.tables.get(resource).map(|table| (resource.clone(), table.clone()));
        Self { revision: self.revision, tables: table.into_iter().collect(), references: self.references.clone() }
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn get(&self, key: &Key) -> Option<&Ref> {
        self.tables.get(&key.resource)?.objects.get(&(key.namespace.clone(), key.name.clone()))
    }

    pub fn find(&self, resource: Resource, namespace: &str, name: &str) -> Option<&Ref> {
        self.tables.get(&resource)?.objects.get(&(Text::new(namespace), Text::new(name)))
    }

    /// The resources that have objects.
    pub fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.tables.keys()
    }

    pub fn everything(&self) -> impl Iterator<Item = &Ref> {
        self.tables.values().flat_map(|table| table.objects.values())
    }

    pub fn count(&self, resource: Resource) -> usize {
        self.tables.get(&resource).map_or(0, |table| table.objects.len())
    }

    /// In every namespace.
    pub fn all(&self, resource: Resource) -> impl Iterator<Item = &Ref> + use<'_> {
        self.tables.get(&resource).into_iter().flat_map(|table| table.objects.values())
    }

    /// The objects of `start`'s resource from that key onwards, across namespaces.
    pub fn starting_at(&self, start: Key) -> impl Iterator<Item = &Ref> + use<'_> {
        let entries =
            self.tables.get(&start.resource).map(|table| table.objects.range((start.namespace, start.name)..));
        entries.into_iter().flatten().map(|(_, object)| object)
    }

    pub fn in_namespace(&self, resource: Resource, namespace: &str) -> impl Iterator<Item = &Ref> + use<'_> {
        let start = Key::new(resource, namespace, "");
        let namespace = start.namespace.clone();
        self.starting_at(start).take_while(move |object| object.key.namespace == namespace)
    }

    /// The objects of one namespace that match, at the cost of the selector's rarest fixed label.
    pub fn select(&self, resource: Resource, namespace: &str, selector: &Selector) -> Vec<&Ref> {
        let Some(table) = self.tables.get(&resource) else { return Vec::new() };
        let matches = |object: &&Ref| selector.matches(&object.meta.labels);
        let Some(label) = table.rarest(selector.fixed_labels().map(|label| stable_hash((namespace, label))).collect())
        else {
            return self.in_namespace(resource, namespace).filter(matches).collect();
        };
        let namespace = Text::new(namespace);
        let candidates = table.labelled(label).filter_map(|name| table.objects.get(&(namespace.clone(), name.clone())));
        candidates.filter(matches).collect()
    }

    /// The objects of one resource that name `uid` among their owners.
    pub fn owned_by(&self, resource: Resource, uid: &Text) -> impl Iterator<Item = &Ref> + use<'_> {
        let (link, uid) = (owner_link(uid), uid.clone());
        let candidates = self.tables.get(&resource).into_iter().flat_map(move |table| table.linked(link));
        candidates.filter(move |object| object.meta.owners.iter().any(|owner| owner.uid == uid))
    }

    /// The objects of one resource that have `owner` as their controller. No claim across namespaces counts.
    pub fn controlled_by<'a>(&'a self, resource: Resource, owner: &'a Object) -> impl Iterator<Item = &'a Ref> {
        self.owned_by(resource, &owner.meta.uid)
            .filter(|object| object.key.namespace == owner.key.namespace && object.is_controlled_by(owner))
    }

    /// The objects of any resource that name `uid` among their owners.
    pub fn dependents<'a>(&'a self, uid: &'a Text) -> impl Iterator<Item = &'a Ref> {
        let resources = self.references.contains_key(&owner_link(uid)).then(|| self.resources());
        resources.into_iter().flatten().flat_map(|resource| self.owned_by(resource.clone(), uid))
    }

    /// With an empty name: the pods that are bound to no node.
    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = &Ref> + use<'_> {
        let (link, node) = (node_link(node), Text::new(node));
        let candidates = self.tables.get(&Resource::Pods).into_iter().flat_map(move |table| table.linked(link));
        candidates.filter(move |pod| pod.node == node)
    }

    /// Returns the object, and the version that it replaces.
    pub(crate) fn insert(&mut self, mut object: Ref) -> (Ref, Option<Ref>) {
        self.revision = self.revision.max(object.meta.resource_version);
        let Key { resource, namespace, name } = object.key.clone();
        let table = Arc::make_mut(self.tables.entry(resource).or_default());
        let before = match table.objects.get_mut(&(namespace.clone(), name.clone())) {
            Some(stored) => {
                if let Some(object) = Arc::get_mut(&mut object) {
                    object.share_with(stored);
                }
                Some(std::mem::replace(stored, object.clone()))
            }
            None => {
                let sibling = object.meta.controller().and_then(|owner| table.linked(owner_link(&owner.uid)).next());
                if let Some((object, sibling)) = Arc::get_mut(&mut object).zip(sibling) {
                    object.share_with(sibling);
                }
                table.objects.insert((namespace, name), object.clone())
            }
        };
        table.reindex(before.as_ref(), Some(&object));
        self.count_references(before.as_ref(), Some(&object));
        (object, before)
    }

    pub(crate) fn remove(&mut self, key: &Key, revision: Revision) -> Option<Ref> {
        self.revision = revision;
        let table = Arc::make_mut(self.tables.get_mut(&key.resource)?);
        let before = table.objects.remove(&(key.namespace.clone(), key.name.clone()));
        table.reindex(before.as_ref(), None);
        if table.objects.is_empty() {
            self.tables.remove(&key.resource);
        }
        self.count_references(before.as_ref(), None);
        before
    }

    fn count_references(&mut self, before: Option<&Ref>, after: Option<&Ref>) {
        let [before, after] = [before, after].map(|object| object.map_or(&[][..], |object| &object.meta.owners));
        if before == after {
            return;
        }
        for owner in after {
            *self.references.entry(owner_link(&owner.uid)).or_insert(0) += 1;
        }
        for link in before.iter().map(|owner| owner_link(&owner.uid)) {
            match self.references.get_mut(&link) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.references.remove(&link),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Ledger, Requirement};

    #[test]
    fn indexes_agree_with_a_scan_and_snapshots_stand_still() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut ledger = Ledger::default();
        let names = |objects: Vec<&Ref>| objects.iter().map(|object| format!("{object:?}")).collect::<Vec<_>>();
        for _ in 0..600 {
            let snapshot = ledger.state().clone();
            let frozen = names(snapshot.everything().collect());
            let mut pick = |count: u8| rng.u8(..count).to_string();
            let pod = json!({
                "metadata": {"namespace": pick(2), "name": pick(30), "labels": {"a": pick(2), "b": pick(5)},
                             "ownerReferences": [{"uid": pick(3)}, {"uid": pick(60)}]},
                "spec": {"nodeName": pick(3)},
            });
            match snapshot.get(&Key::of(Resource::Pods, &pod)) {
                Some(old) if rng.bool() => ledger.remove(old),
                Some(old) if rng.bool() => ledger.put_status(old, &crate::encoded(&json!({"phase": "Running"}))),
                _ => ledger.put(Resource::Pods, pod),
            };
            assert_eq!(names(snapshot.everything().collect()), frozen);

            let state = ledger.state();
            let scan = |keep: &dyn Fn(&Ref) -> bool| names(state.all(Resource::Pods).filter(|pod| keep(pod)).collect());
            let selector = [Requirement::equals("a", "1"), Requirement::equals("b", "2")].into_iter().collect();
            let selected = names(state.select(Resource::Pods, "0", &selector));
            assert_eq!(selected, scan(&|pod| pod.namespace() == "0" && selector.matches(&pod.meta.labels)));
            assert_eq!(names(state.pods_on("1").collect()), scan(&|pod| pod.node == "1"));
            let mut owners = 0;
            for uid in (0..60).map(|number| Text::new(number.to_string())) {
                let dependents = scan(&|pod| pod.meta.owners.iter().any(|owner| owner.uid == uid));
                assert_eq!(names(state.dependents(&uid).collect()), dependents);
                owners += usize::from(!dependents.is_empty());
            }
            assert_eq!(state.references.len(), owners);
        }
    }
}
