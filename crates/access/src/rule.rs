use muster_model::Text;
use serde::{Deserialize, Serialize};

/// Something that a user tries to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt<'a> {
    pub verb: &'a str,
    /// Empty for the whole cluster.
    pub namespace: &'a str,
    pub target: Target<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target<'a> {
    Objects { group: &'a str, resource: &'a str, subresource: &'a str, name: &'a str },
    Path(&'a str),
}

impl<'a> Target<'a> {
    /// `resource` may name a subresource, as in `pods/log`.
    pub fn objects(group: &'a str, resource: &'a str, name: &'a str) -> Self {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        Self::Objects { group, resource, subresource, name }
    }
}

/// A `PolicyRule`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rule {
    pub verbs: Vec<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<Text>,
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<Text>,
}

impl Rule {
    /// A `*` in the attempt is plain text, so only a rule's own `*` allows it.
    pub(crate) fn allows(&self, attempt: &Attempt) -> bool {
        let lists = |entries: &[Text], wanted: &str| entries.iter().any(|entry| entry == "*" || entry == wanted);
        if !lists(&self.verbs, attempt.verb) {
            return false;
        }
        match attempt.target {
            Target::Objects { group, resource, subresource, name } => {
                let names_resource = |entry: &Text| match entry.split_once('/') {
                    Some((parent, child)) => {
                        !child.is_empty() && child == subresource && (parent == "*" || parent == resource)
                    }
                    None => entry == "*" || (entry == resource && subresource.is_empty()),
                };
                lists(&self.api_groups, group)
                    && self.resources.iter().any(names_resource)
                    && (self.resource_names.is_empty() || self.resource_names.iter().any(|entry| entry == name))
            }
            Target::Path(path) => self
                .paths
                .iter()
                .any(|entry| entry == path || (entry.ends_with('*') && path.starts_with(entry.trim_end_matches('*')))),
        }
    }
}
