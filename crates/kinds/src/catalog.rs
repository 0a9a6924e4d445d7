use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use muster_model::{Ref, Resource, Text};

use crate::custom::Definition;
use crate::{Kind, built_in};

/// The kinds that are served. It clones without allocating.
#[derive(Clone)]
pub struct Catalog(Arc<Contents>);

#[derive(Default)]
struct Contents {
    kinds: Vec<Arc<Kind>>,
    by_plural: BTreeMap<Text, Vec<Arc<Kind>>>,
    by_kind: BTreeMap<Text, Vec<Arc<Kind>>>,
    by_resource: BTreeMap<Resource, Arc<Kind>>,
    definitions: BTreeMap<Text, Arc<Definition>>,
}

static BUILT_IN: LazyLock<Catalog> = LazyLock::new(|| {
    let mut contents = Contents::default();
    for kind in built_in::rows().map(Kind::from_row).map(Arc::new) {
        if kind.stored && kind.row.view.is_none() {
            contents.by_resource.insert(kind.resource.clone(), kind.clone());
        }
        contents.serve(&kind);
    }
    Catalog(Arc::new(contents))
});

impl Contents {
    fn serve(&mut self, kind: &Arc<Kind>) {
        self.kinds.push(kind.clone());
        self.by_plural.entry(kind.plural.clone()).or_default().push(kind.clone());
        self.by_kind.entry(kind.kind.clone()).or_default().push(kind.clone());
    }
}

impl Catalog {
    pub fn built_in() -> Self {
        BUILT_IN.clone()
    }

    /// The built-in kinds, and those of the established definitions among `definitions`. Kinds whose definition has
    /// not changed are carried over, with their compiled schemas.
    pub fn with_definitions<'a>(&self, definitions: impl Iterator<Item = &'a Ref>) -> Self {
        let mut contents = Contents { by_resource: BUILT_IN.0.by_resource.clone(), ..Contents::default() };
        BUILT_IN.all().for_each(|kind| contents.serve(kind));
        for object in definitions {
            let known = self.0.definitions.get(object.name());
            let Some(definition) = Definition::read(object, known) else { continue };
            // A definition never displaces a built-in kind.
            if contents.by_resource.contains_key(&definition.storage.resource) {
                continue;
            }
            contents.by_resource.insert(definition.storage.resource.clone(), definition.storage.clone());
            definition.served.iter().for_each(|kind| contents.serve(kind));
            contents.definitions.insert(object.key.name.clone(), definition);
        }
        Self(Arc::new(contents))
    }

    pub fn find(&self, group: &str, version: &str, plural: &str) -> Option<&Arc<Kind>> {
        self.0.by_plural.get(plural)?.iter().find(|kind| kind.group == group && kind.version == version)
    }

    pub fn by_kind(&self, api_version: &str, kind: &str) -> Option<&Arc<Kind>> {
        self.0.by_kind.get(kind)?.iter().find(|kind| kind.api_version == api_version)
    }

    /// The version that a resource's objects are stored in, which need not be served.
    pub fn stored(&self, resource: &Resource) -> Option<&Arc<Kind>> {
        self.0.by_resource.get(resource)
    }

    /// Every served kind, in discovery's order: built-in groups first, and a kind's preferred version before its others.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Kind>> {
        self.0.kinds.iter()
    }
}
