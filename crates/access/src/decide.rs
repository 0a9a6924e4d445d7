use std::fmt::{self, Display};

use muster_model::{ApiError, Ref, Resource, State, Text, User};
use serde::Deserialize;
use serde_json::json;

use crate::{Attempt, Rule, Target};

const ACCOUNT_PREFIX: &str = "system:serviceaccount:";

pub fn account_username(namespace: &str, name: &str) -> Text {
    format!("{ACCOUNT_PREFIX}{namespace}:{name}").into()
}

/// With the groups that every account is in.
pub fn account_user(namespace: &str, name: &str) -> User {
    let groups = vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}").into()];
    User { username: account_username(namespace, name), groups, ..User::default() }
}

/// The namespace and name of the service account that goes by this user name.
pub fn split_account_username(username: &str) -> Option<(&str, &str)> {
    username.strip_prefix(ACCOUNT_PREFIX)?.split_once(':')
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Role {
    pub rules: Option<Vec<Rule>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Binding {
    pub role_ref: Named,
    subjects: Vec<Named>,
}

/// A subject or a role reference.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Named {
    pub kind: Text,
    pub name: Text,
    namespace: Text,
}

impl Named {
    fn namespace_or<'a>(&'a self, binding_namespace: &'a str) -> &'a str {
        if self.namespace.is_empty() { binding_namespace } else { &self.namespace }
    }

    fn includes(&self, user: &User, binding_namespace: &str) -> bool {
        match self.kind.as_str() {
            "User" => self.name == user.username,
            "Group" => user.groups.contains(&self.name),
            "ServiceAccount" => {
                split_account_username(&user.username) == Some((self.namespace_or(binding_namespace), &self.name))
            }
            _ => false,
        }
    }

    pub fn role_resource(&self) -> Resource {
        if self.kind == "Role" { Resource::Roles } else { Resource::ClusterRoles }
    }

    /// `None` if there is no such role.
    pub fn role_rules<'a>(&self, state: &'a State, binding_namespace: &str) -> Option<&'a [Rule]> {
        let namespace = if self.kind == "Role" { binding_namespace } else { "" };
        let role = state.find(self.role_resource(), namespace, &self.name)?;
        Some(role.view::<Role>().rules.as_deref().unwrap_or_default())
    }
}

/// A binding that applies to a user. It displays as the reason that an access review gives.
pub struct Grant<'a> {
    binding: &'a Ref,
    subject: &'a Named,
    rules: &'a [Rule],
}

impl Display for Grant<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let qualified = |name: &str, namespace: &str| match namespace {
            "" => name.to_owned(),
            _ => format!("{name}/{namespace}"),
        };
        let (role, subject) = (&self.binding.view::<Binding>().role_ref, self.subject);
        let binding = qualified(self.binding.name(), self.binding.namespace());
        let home = if subject.kind == "ServiceAccount" { subject.namespace_or(self.binding.namespace()) } else { "" };
        write!(f, "RBAC: allowed by {} {binding:?} of {} {:?} ", self.binding.kind, role.kind, role.name)?;
        write!(f, "to {} {:?}", subject.kind, qualified(&subject.name, home))
    }
}

fn grants<'a>(state: &'a State, user: &User, namespace: &str) -> impl Iterator<Item = Grant<'a>> {
    let local = std::iter::once(namespace).flat_map(|namespace| state.in_namespace(Resource::RoleBindings, namespace));
    state.all(Resource::ClusterRoleBindings).chain(local).filter_map(move |binding| {
        let Binding { role_ref, subjects } = binding.view();
        let subject = subjects.iter().find(|subject| subject.includes(user, binding.namespace()))?;
        Some(Grant { binding, subject, rules: role_ref.role_rules(state, binding.namespace())? })
    })
}

/// The first binding that allows the attempt. Members of `system:masters` need none.
pub fn grant_for<'a>(state: &'a State, user: &User, attempt: &Attempt) -> Option<Grant<'a>> {
    grants(state, user, attempt.namespace).find(|grant| grant.rules.iter().any(|rule| rule.allows(attempt)))
}

/// Every rule that the user holds in a namespace.
pub fn rules_of<'a>(state: &'a State, user: &User, namespace: &str) -> Vec<&'a Rule> {
    grants(state, user, namespace).flat_map(|grant| grant.rules).collect()
}

pub fn is_allowed(state: &State, user: &User, attempt: &Attempt) -> bool {
    user.is_master() || grant_for(state, user, attempt).is_some()
}

/// [`is_allowed`], with the refusal that a client gets.
pub fn authorize(state: &State, user: &User, attempt: &Attempt) -> Result<(), ApiError> {
    if is_allowed(state, user, attempt) {
        return Ok(());
    }
    let who = format!("User {:?} cannot {}", user.username, attempt.verb);
    Err(match attempt.target {
        Target::Objects { group, resource, subresource, name } => {
            let slash = if subresource.is_empty() { "" } else { "/" };
            let what = format!("{resource}{slash}{subresource}");
            let scope = match attempt.namespace {
                "" => "at the cluster scope".to_owned(),
                namespace => format!("in the namespace {namespace:?}"),
            };
            let why = format!("{who} resource {what:?} in API group {group:?} {scope}");
            ApiError::forbidden(&Resource::new(group, resource), name, why)
        }
        Target::Path(path) => ApiError {
            details: json!({}),
            ..ApiError::new(403, "Forbidden", format!("forbidden: {who} path {path:?}"))
        },
    })
}
