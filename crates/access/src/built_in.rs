//! The roles and bindings that users and charts expect every cluster to have.

use muster_model::{Resource, User};
use serde_json::{Value, json};

use crate::RBAC_GROUP;

const READ: &str = "get list watch";
const WRITE: &str = "create delete deletecollection patch update";
const ALL: &str = "create delete deletecollection get list patch update watch";
const HEALTH: &str = "/healthz /livez /readyz /version /version/";
const AUTHENTICATED: &str = "system:authenticated";
const AUTHENTICATION: &str = "authentication.k8s.io";
const AUTHORIZATION: &str = "authorization.k8s.io";
const STORAGE: &str = "storage.k8s.io";

/// Verbs, API group and resources. Entries that start with a slash are paths.
type Row = (&'static str, &'static str, &'static str);

const RECORD_EVENTS: [Row; 2] =
    [("create patch update", "", "events"), ("create patch update", "events.k8s.io", "events")];

const VIEW: &[Row] = &[
    (READ, "", "bindings configmaps endpoints events limitranges namespaces namespaces/status serviceaccounts"),
    (READ, "", "persistentvolumeclaims persistentvolumeclaims/status pods pods/log pods/status"),
    (READ, "", "replicationcontrollers replicationcontrollers/scale replicationcontrollers/status"),
    (READ, "", "resourcequotas resourcequotas/status services services/status"),
    (READ, "apps", "controllerrevisions daemonsets daemonsets/status deployments deployments/scale deployments/status"),
    (
        READ,
        "apps",
        "replicasets replicasets/scale replicasets/status statefulsets statefulsets/scale statefulsets/status",
    ),
    (READ, "autoscaling", "horizontalpodautoscalers horizontalpodautoscalers/status"),
    (READ, "batch", "cronjobs cronjobs/status jobs jobs/status"),
    (READ, "discovery.k8s.io", "endpointslices"),
    (READ, "extensions", "daemonsets deployments deployments/scale ingresses networkpolicies replicasets"),
    (READ, "metrics.k8s.io", "nodes pods"),
    (READ, "muster.dev", "rolloutpolicies rolloutpolicies/status"),
    (READ, "networking.k8s.io", "ingresses ingresses/status networkpolicies"),
    (READ, "policy", "poddisruptionbudgets poddisruptionbudgets/status"),
];

// Nothing is served under `extensions`, but charts still name it, and an admin may only grant what it holds.
const EDIT: &[Row] = &[
    (ALL, "", "pods/attach pods/exec pods/portforward pods/proxy secrets services/proxy"),
    (WRITE, "", "configmaps events persistentvolumeclaims pods serviceaccounts services"),
    (WRITE, "", "replicationcontrollers replicationcontrollers/scale"),
    ("create", "", "pods/eviction serviceaccounts/token"),
    ("impersonate", "", "serviceaccounts"),
    (WRITE, "apps", "daemonsets deployments deployments/rollback deployments/scale"),
    (WRITE, "apps", "replicasets replicasets/scale statefulsets statefulsets/scale"),
    (WRITE, "autoscaling", "horizontalpodautoscalers"),
    (WRITE, "batch", "cronjobs jobs"),
    (ALL, "coordination.k8s.io", "leases"),
    (WRITE, "extensions", "daemonsets deployments deployments/scale ingresses networkpolicies replicasets"),
    (WRITE, "muster.dev", "rolloutpolicies"),
    (WRITE, "networking.k8s.io", "ingresses networkpolicies"),
    (WRITE, "policy", "poddisruptionbudgets"),
];

const ADMIN: &[Row] =
    &[("create", AUTHORIZATION, "localsubjectaccessreviews"), (ALL, RBAC_GROUP, "rolebindings roles")];

/// Name, the groups that it is bound to, and rules.
const CLUSTER_ROLES: &[(&str, &[&str], &[Row])] = &[
    ("cluster-admin", &[User::MASTERS], &[("*", "*", "*"), ("*", "", "/*")]),
    (
        "system:auth-delegator",
        &[],
        &[("create", AUTHENTICATION, "tokenreviews"), ("create", AUTHORIZATION, "subjectaccessreviews")],
    ),
    (
        "system:basic-user",
        &[AUTHENTICATED],
        &[
            ("create", AUTHORIZATION, "selfsubjectaccessreviews selfsubjectrulesreviews"),
            ("create", AUTHENTICATION, "selfsubjectreviews"),
        ],
    ),
    (
        "system:discovery",
        &[AUTHENTICATED],
        &[("get", "", "/api /api/* /apis /apis/* /openapi /openapi/*"), ("get", "", HEALTH)],
    ),
    (
        "system:monitoring",
        &["system:monitoring"],
        &[("get", "", "/healthz /healthz/* /livez /livez/* /metrics /readyz /readyz/*"), ("get", "", "nodes/metrics")],
    ),
    (
        "system:node-problem-detector",
        &[],
        &[("get", "", "nodes"), ("patch", "", "nodes/status"), RECORD_EVENTS[0], RECORD_EVENTS[1]],
    ),
    (
        "system:persistent-volume-provisioner",
        &[],
        &[
            ("create delete get list watch", "", "persistentvolumes"),
            ("get list update watch", "", "persistentvolumeclaims"),
            (READ, STORAGE, "storageclasses"),
            ("watch", "", "events"),
            RECORD_EVENTS[0],
            RECORD_EVENTS[1],
        ],
    ),
    ("system:public-info-viewer", &[AUTHENTICATED, "system:unauthenticated"], &[("get", "", HEALTH)]),
    (
        "system:service-account-issuer-discovery",
        &["system:serviceaccounts"],
        &[("get", "", "/.well-known/openid-configuration /openid/v1/jwks")],
    ),
    (
        "system:volume-scheduler",
        &[],
        &[
            ("get list patch update watch", "", "persistentvolumeclaims persistentvolumes"),
            (READ, STORAGE, "storageclasses"),
        ],
    ),
];

fn rules(rows: &[Row]) -> Value {
    let words = |text: &'static str| text.split(' ').collect::<Vec<_>>();
    let rule = |&(verbs, group, resources): &Row| match resources {
        "/*" => json!({"verbs": words(verbs), "nonResourceURLs": ["*"]}),
        paths if paths.starts_with('/') => json!({"verbs": words(verbs), "nonResourceURLs": words(paths)}),
        _ => json!({"verbs": words(verbs), "apiGroups": [group], "resources": words(resources)}),
    };
    rows.iter().map(rule).collect()
}

fn object(kind: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = format!("{RBAC_GROUP}/v1").into();
    fields["kind"] = kind.into();
    fields["metadata"] = json!({
        "name": name,
        "labels": {"kubernetes.io/bootstrapping": "rbac-defaults"},
        "annotations": {"rbac.authorization.kubernetes.io/autoupdate": "true"},
    });
    fields
}

/// Without uids and times. `admin`, `edit` and `view` come without rules, which aggregation fills in.
pub fn built_in_objects() -> Vec<(Resource, Value)> {
    let mut objects = Vec::new();
    let label = |role: &str| format!("{RBAC_GROUP}/aggregate-to-{role}");
    for (name, rows, part_of) in [("view", VIEW, Some("edit")), ("edit", EDIT, Some("admin")), ("admin", ADMIN, None)] {
        let mut source = object("ClusterRole", &format!("system:aggregate-to-{name}"), json!({"rules": rules(rows)}));
        source["metadata"]["labels"][label(name)] = "true".into();
        let selectors = json!([{"matchLabels": {label(name): "true"}}]);
        let mut role = object("ClusterRole", name, json!({"aggregationRule": {"clusterRoleSelectors": selectors}}));
        if let Some(larger) = part_of {
            role["metadata"]["labels"][label(larger)] = "true".into();
        }
        objects.extend([(Resource::ClusterRoles, source), (Resource::ClusterRoles, role)]);
    }
    for (name, groups, rows) in CLUSTER_ROLES {
        objects.push((Resource::ClusterRoles, object("ClusterRole", name, json!({"rules": rules(rows)}))));
        if !groups.is_empty() {
            let named = |kind: &str, name: &str| json!({"apiGroup": RBAC_GROUP, "kind": kind, "name": name});
            let subjects: Value = groups.iter().map(|group| named("Group", group)).collect();
            let fields = json!({"roleRef": named("ClusterRole", name), "subjects": subjects});
            objects.push((Resource::ClusterRoleBindings, object("ClusterRoleBinding", name, fields)));
        }
    }
    let fields = json!({"rules": rules(&[(READ, "", "configmaps")])});
    let mut reader = object("Role", "extension-apiserver-authentication-reader", fields);
    reader["metadata"]["namespace"] = "kube-system".into();
    reader["rules"][0]["resourceNames"] = json!(["extension-apiserver-authentication"]);
    objects.push((Resource::Roles, reader));
    objects
}
