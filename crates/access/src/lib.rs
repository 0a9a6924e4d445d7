//! RBAC: who may do what, the built-in roles, and what a user may grant.
