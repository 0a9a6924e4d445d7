use muster_model::{Ledger, Resource, State, User};
use serde_json::{Value, json};

use super::*;

fn role(name: &str, rules: Value) -> Value {
    json!({"kind": "Role", "metadata": {"namespace": "shop", "name": name}, "rules": rules})
}

fn binding(kind: &str, name: &str) -> Value {
    json!({"kind": "RoleBinding", "metadata": {"namespace": "shop", "name": name},
           "roleRef": {"kind": kind, "name": name}, "subjects": [{"kind": "ServiceAccount", "name": "robot"}]})
}

fn rule(verb: &str, group: &str, resource: &str, names: &[&str]) -> Value {
    json!({"verbs": [verb], "apiGroups": [group], "resources": [resource], "resourceNames": names})
}

/// The built-in objects, and a service account that holds `rules` in the namespace `shop`.
fn robot_with(rules: Value) -> (State, User) {
    let mut ledger = Ledger::default();
    let own = [(Resource::Roles, role("own", rules)), (Resource::RoleBindings, binding("Role", "own"))];
    for (resource, object) in built_in_objects().into_iter().chain(own) {
        ledger.put(resource, object);
    }
    let groups = vec!["system:authenticated".into()];
    (ledger.state().clone(), User { username: account_username("shop", "robot"), groups, ..User::default() })
}

#[test]
fn a_rule_reaches_only_its_verbs_resources_names_and_namespace() {
    let (state, robot) = robot_with(json!([
        rule("get", "", "pods", &[]),
        rule("*", "apps", "*/scale", &[]),
        rule("list", "", "secrets", &["login"]),
    ]));
    let may = |verb, namespace, target| authorize(&state, &robot, &Attempt { verb, namespace, target }).is_ok();
    assert!(may("get", "shop", Target::objects("", "pods", "web")));
    assert!(!may("get", "bank", Target::objects("", "pods", "web")));
    assert!(!may("get", "", Target::objects("", "pods", "web")));
    assert!(!may("get", "shop", Target::objects("", "pods/log", "web")));
    assert!(!may("delete", "shop", Target::objects("", "pods", "web")));
    assert!(may("patch", "shop", Target::objects("apps", "deployments/scale", "web")));
    assert!(!may("patch", "shop", Target::objects("apps", "deployments", "web")));
    assert!(may("list", "shop", Target::objects("", "secrets", "login")));
    assert!(!may("list", "shop", Target::objects("", "secrets", "")));
    assert!(may("get", "", Target::Path("/apis/apps/v1")));
    assert!(!may("get", "", Target::Path("/metrics")));

    let attempt = Attempt { verb: "get", namespace: "shop", target: Target::objects("", "pods", "") };
    assert_eq!(
        grant_for(&state, &robot, &attempt).unwrap().to_string(),
        r#"RBAC: allowed by RoleBinding "own/shop" of Role "own" to ServiceAccount "robot/shop""#
    );
    let namesake = User { username: account_username("bank", "robot"), ..robot };
    assert!(authorize(&state, &namesake, &attempt).is_err());
}

#[test]
fn a_role_grants_only_what_its_author_holds() {
    let (state, robot) = robot_with(json!([rule("get", "", "pods", &[]), rule("get", "", "secrets", &["login", ""])]));
    let write = |rule| prevent_escalation(&state, &robot, &Resource::Roles, &role("new", json!([rule])), None);
    assert!(write(rule("get", "", "pods", &["web"])).is_ok());
    assert!(write(rule("get", "", "secrets", &["login"])).is_ok());
    for wider in [rule("*", "", "pods", &[]), rule("get", "*", "pods", &[]), rule("get", "", "*", &[])] {
        assert_eq!(write(wider).unwrap_err().code, 403);
    }
    let refusal = write(rule("get", "", "secrets", &[])).unwrap_err().message;
    assert!(refusal.ends_with(r#"{APIGroups:[""], Resources:["secrets"], Verbs:["get"]}"#), "{refusal}");

    let many = vec!["x"; 5000];
    let refusal = write(json!({"verbs": many, "apiGroups": many, "resources": many})).unwrap_err().message;
    assert!(refusal.contains("more than 20000"), "{refusal}");

    let aggregating = json!({"metadata": {"name": "all"}, "aggregationRule": {"clusterRoleSelectors": [{}]}});
    assert!(prevent_escalation(&state, &robot, &Resource::ClusterRoles, &aggregating, None).is_err());
    assert!(prevent_escalation(&state, &robot, &Resource::ClusterRoles, &aggregating, Some(&aggregating)).is_ok());
}

#[test]
fn bind_and_escalate_lift_the_limit() {
    let bind = |rules, name| {
        let (state, robot) = robot_with(rules);
        let outcome = prevent_escalation(&state, &robot, &Resource::RoleBindings, &binding("ClusterRole", name), None);
        outcome.map_err(|error| error.code)
    };
    assert_eq!(bind(json!([]), "cluster-admin"), Err(403));
    assert_eq!(bind(json!([]), "absent"), Err(404));
    assert_eq!(bind(json!([]), "system:discovery"), Ok(()));
    assert_eq!(bind(json!([rule("bind", RBAC_GROUP, "clusterroles", &["view"])]), "cluster-admin"), Err(403));
    assert_eq!(bind(json!([rule("bind", RBAC_GROUP, "clusterroles", &["cluster-admin"])]), "cluster-admin"), Ok(()));

    let (state, robot) = robot_with(json!([rule("escalate", RBAC_GROUP, "roles", &[])]));
    let everything = role("new", json!([rule("*", "*", "*", &[])]));
    assert!(prevent_escalation(&state, &robot, &Resource::Roles, &everything, None).is_ok());
}
