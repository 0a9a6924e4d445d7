//! Roles and their bindings.

use super::{Field, meta};
use crate::defaults::RBAC_GROUP;
use crate::syntax;

pub fn role(role: Field) {
    for rule in role.at("rules").items() {
        rule.at("verbs").required();
        let Some(urls) = rule.at("nonResourceURLs").present() else {
            rule.requires(&["apiGroups", "resources"]);
            continue;
        };
        urls.must(role.value["kind"] != "Role", "namespaced rules cannot apply to non-resource URLs");
        let mixed = ["apiGroups", "resources", "resourceNames"].iter().any(|key| rule.has(key));
        urls.must(!mixed, "rules cannot apply to both regular resources and non-resource URLs");
    }
    role.at("aggregationRule").if_set(|rule| {
        for selector in rule.at("clusterRoleSelectors").required().items() {
            let sound = selector.passes(meta::selector);
            selector.must(sound, "invalid label selector");
        }
    });
}

pub fn binding(binding: Field) {
    let (role, namespaced) = (binding.at("roleRef"), binding.value["kind"] != "ClusterRoleBinding");
    role.must(!role.has_changed(), "cannot change roleRef");
    role.at("apiGroup").one_of(&[RBAC_GROUP]);
    role.at("kind").one_of(if namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
    role.at("name").required().is(syntax::path_segment);
    for subject in binding.at("subjects").items() {
        let (name, group) = (subject.at("name").required(), subject.at("apiGroup"));
        match subject.at("kind").one_of(&["ServiceAccount", "User", "Group"]).text() {
            "ServiceAccount" => {
                name.is(syntax::subdomain);
                group.one_of(&[""]);
                if !namespaced {
                    subject.at("namespace").required();
                }
            }
            "User" | "Group" => _ = group.one_of(&[RBAC_GROUP]),
            _ => {}
        }
    }
}
