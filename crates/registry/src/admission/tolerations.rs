use serde_json::{Value, json};

use super::{items, push};

/// A pod outlasts five minutes of its node's silence, unless it says otherwise.
pub(super) fn add_defaults(pod: &mut Value) {
    for taint in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let covers = |toleration: &Value| {
            toleration.get("key").is_none_or(|key| key == taint)
                && toleration.get("effect").is_none_or(|effect| effect == "NoExecute")
        };
        if !items(&pod["spec"]["tolerations"]).iter().any(covers) {
            let toleration =
                json!({"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
            push(&mut pod["spec"], "tolerations", toleration);
        }
    }
}
