//! RBAC: who may do what, the built-in roles, and what a user may grant.
//!
//! Every decision is a pure function of a `State`, so a changed role counts from the moment that it is stored.

mod built_in;
mod decide;
mod escalation;
mod rule;
#[cfg(test)]
mod tests;

pub use built_in::built_in_objects;
pub use decide::{
    Grant, account_user, account_username, authorize, grant_for, is_allowed, rules_of, split_account_username,
};
pub use escalation::prevent_escalation;
pub use rule::{Attempt, Rule, Target};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
