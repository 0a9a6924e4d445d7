use base64::prelude::{BASE64_STANDARD, Engine};
use muster_admission::Admission;
use muster_engine::Sandbox;
use muster_model::{ApiError, Ledger, User};
use muster_registry::{Action, Answer, Call, Halt, Options, Outcome, Registry, Request, Settings};
use serde_json::{Value, json};

fn registry() -> Registry {
    Registry::new(Settings::default(), 0).with_extension(Admission)
}

fn cluster(objects: impl IntoIterator<Item = Value>) -> Sandbox {
    let mut cluster = Sandbox::with(registry(), Default::default(), Sandbox::START, Vec::new());
    for object in objects {
        cluster.apply(object).unwrap();
    }
    cluster
}

/// Creates an object in `default`, with `webhook` answering every call.
fn create(cluster: &Sandbox, object: Value, mut webhook: impl FnMut(&Call) -> Answer) -> Result<Outcome, ApiError> {
    let (mut ledger, mut registry) = (Ledger::new(cluster.state().clone()), registry());
    let text = |field: &str| object[field].as_str().unwrap();
    let request = Request {
        kind: cluster.registry().catalog().by_kind(text("apiVersion"), text("kind")).unwrap().clone(),
        namespace: "default".into(),
        name: "".into(),
        subresource: "".into(),
        user: User { username: "dev".into(), ..User::default() }.into(),
        options: Options { field_manager: "test".into(), ..Options::default() },
        action: Action::Create(object),
    };
    let mut step = registry.write(&mut ledger, request, Sandbox::START);
    loop {
        match step {
            Ok(outcome) => return Ok(outcome),
            Err(Halt::Refused(error)) => return Err(error),
            Err(Halt::Suspended(write)) => {
                let answer = webhook(&write.call);
                step = registry.resume(&mut ledger, *write, answer);
            }
        }
    }
}

fn settings(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}, "data": data})
}

fn configuration(kind: &str, mut object: Value) -> Value {
    object["apiVersion"] = "admissionregistration.k8s.io/v1".into();
    object["kind"] = kind.into();
    object["metadata"] = json!({"name": "rules"});
    object
}

fn creations(group: &str, version: &str, resource: &str) -> Value {
    json!([{"operations": ["CREATE"], "apiGroups": [group], "apiVersions": [version], "resources": [resource]}])
}

fn policy(mut spec: Value, mut binding: Value) -> [Value; 2] {
    spec["matchConstraints"] = json!({"resourceRules": creations("", "v1", "configmaps")});
    binding["policyName"] = "rules".into();
    [
        configuration("ValidatingAdmissionPolicy", json!({"spec": spec})),
        configuration("ValidatingAdmissionPolicyBinding", json!({"spec": binding})),
    ]
}

fn hook(name: &str, extra: Value) -> Value {
    let mut hook = json!({
        "name": format!("{name}.example.com"), "clientConfig": {"url": format!("https://hooks.test/{name}")},
        "rules": creations("", "v1", "configmaps"), "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    hook.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    hook
}

fn consent(call: &Call, patch: Value) -> Answer {
    let patch = BASE64_STANDARD.encode(patch.to_string());
    Ok(
        json!({"response": {"uid": call.body["request"]["uid"], "allowed": true, "patch": patch, "patchType": "JSONPatch"}}),
    )
}

#[test]
fn a_policy_judges_by_its_parameters_and_variables() {
    let spec = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConditions": [{"name": "mortal", "expression": "!authorizer.requestResource.check('delete').allowed()"}],
        "variables": [{"name": "size", "expression": "int(object.data.size)"}, {"name": "unused", "expression": "object.nothing"}],
        "validations": [{"expression": "variables.size <= int(params.data.most)", "messageExpression": "'at most ' + params.data.most"}],
    });
    let binding =
        json!({"validationActions": ["Deny"], "paramRef": {"name": "limits", "parameterNotFoundAction": "Deny"}});
    let cluster = cluster([settings("limits", json!({"most": "3"}))].into_iter().chain(policy(spec, binding)));
    let attempt = |data| create(&cluster, settings("a", data), |_| unreachable!());
    assert!(attempt(json!({"size": "3"})).is_ok());
    let refusal = attempt(json!({"size": "4"})).unwrap_err();
    assert!(
        refusal.code == 422 && refusal.message.ends_with("with binding 'rules' denied request: at most 3"),
        "{refusal}"
    );
    assert!(attempt(json!({"other": "1"})).unwrap_err().message.ends_with("resulted in error: no such key: size"));
}

#[test]
fn a_policy_may_only_warn_and_may_ignore_its_own_failures() {
    let spec =
        json!({"failurePolicy": "Ignore", "validations": [{"expression": "object.nothing"}, {"expression": "false"}]});
    let cluster = cluster(policy(spec, json!({"validationActions": ["Warn"]})));
    let warnings = create(&cluster, settings("a", json!({})), |_| unreachable!()).unwrap().warnings;
    assert_eq!(
        warnings,
        ["Validation failed for ValidatingAdmissionPolicy 'rules' with binding 'rules': failed expression: false"]
    );
}

#[test]
fn a_watchful_webhook_is_called_once_more_after_a_later_change() {
    let hooks = [hook("a", json!({"reinvocationPolicy": "IfNeeded"})), hook("b", json!({}))];
    let cluster = cluster([configuration("MutatingWebhookConfiguration", json!({"webhooks": hooks}))]);
    let outcome = create(&cluster, settings("a", json!({"trail": ""})), |call| {
        let own = if call.url.contains("/a?") { "a" } else { "b" };
        let trail = format!("{}{own}", call.body["request"]["object"]["data"]["trail"].as_str().unwrap());
        consent(call, json!([{"op": "replace", "path": "/data/trail", "value": trail}]))
    });
    assert_eq!(outcome.unwrap().object.to_value()["data"]["trail"], "aba");
}

#[test]
fn a_webhook_sees_and_patches_the_version_that_it_asked_for() {
    let hooks = [hook("a", json!({"rules": creations("autoscaling", "v1", "horizontalpodautoscalers")}))];
    let cluster = cluster([configuration("MutatingWebhookConfiguration", json!({"webhooks": hooks}))]);
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"},
        "spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 3},
    });
    let patch = json!([{"op": "replace", "path": "/spec/targetCPUUtilizationPercentage", "value": 55}]);
    let stored = create(&cluster, autoscaler, |call| consent(call, patch.clone())).unwrap().object.to_value();
    assert_eq!(stored["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"], 55);
}

#[test]
fn a_bad_answer_is_a_failure_that_the_policy_decides_on() {
    let answers: [fn(&Call) -> Answer; 5] = [
        |_| Err("connection refused".into()),
        |_| Ok(json!([])),
        |_| Ok(json!({"response": {"uid": "another", "allowed": true}})),
        |_| Ok(json!({"response": {"allowed": "yes"}})),
        |call| consent(call, json!("not a patch")),
    ];
    for (policy, code) in [("Fail", Some(500)), ("Ignore", None)] {
        let hooks = [hook("a", json!({"failurePolicy": policy}))];
        let cluster = cluster([configuration("MutatingWebhookConfiguration", json!({"webhooks": hooks}))]);
        for answer in answers {
            assert_eq!(create(&cluster, settings("a", json!({})), answer).err().map(|error| error.code), code);
        }
    }
}

#[test]
fn a_patch_that_wrecks_the_object_is_refused() {
    let cluster = cluster([configuration("MutatingWebhookConfiguration", json!({"webhooks": [hook("a", json!({}))]}))]);
    for (path, value) in [("", json!(7)), ("/metadata", json!([])), ("/data", json!("x")), ("/kind", json!("Secret"))] {
        let patch = json!([{"op": "add", "path": path, "value": value}]);
        assert_eq!(
            create(&cluster, settings("a", json!({})), |call| consent(call, patch.clone())).unwrap_err().code,
            500
        );
    }
}
