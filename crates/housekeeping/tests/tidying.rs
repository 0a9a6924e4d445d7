use muster_engine::Sandbox;
use muster_housekeeping::{Fixtures, controllers};
use muster_model::{DeleteOptions, Key, Propagation, Ref, Resource, Write};
use serde_json::{Value, json};

fn cluster() -> Sandbox {
    Sandbox::new(controllers("the CA"))
}

fn owned(name: &str, owners: &[&Ref], finalizers: &[&str]) -> Value {
    let owners: Vec<_> =
        owners.iter().map(|owner| muster_model::Owner { controller: None, ..owner.as_controller() }).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "ownerReferences": owners, "finalizers": finalizers}})
}

fn delete(cluster: &mut Sandbox, object: &Ref, policy: Propagation) {
    let options = DeleteOptions { propagation_policy: Some(policy), ..Default::default() };
    cluster.perform(Write::Delete { object: object.clone(), options }).unwrap();
    cluster.settle();
}

fn release(cluster: &mut Sandbox, object: &Ref) {
    cluster.perform(Write::Patch { object: object.clone(), patch: json!({"metadata": {"finalizers": null}}) }).unwrap();
    cluster.settle();
}

/// Each Secret as `name`, with `<owner` for each owner and `!` if it is being deleted.
fn secrets(cluster: &Sandbox) -> String {
    let describe = |secret: &Ref| {
        let owners: String = secret.meta.owners.iter().map(|owner| format!("<{}", owner.name)).collect();
        format!("{}{owners}{}", secret.name(), if secret.meta.is_deleting() { "!" } else { "" })
    };
    cluster.state().all(Resource::Secrets).map(describe).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_dependent_goes_with_its_last_owner() {
    let mut cluster = cluster();
    let [a, b] = ["a", "b"].map(|name| cluster.apply(owned(name, &[], &[])).unwrap());
    let child = cluster.apply(owned("child", &[&a, &b], &[])).unwrap();
    cluster.apply(owned("grandchild", &[&child], &[])).unwrap();
    delete(&mut cluster, &a, Propagation::Background);
    assert_eq!(secrets(&cluster), "b child<b grandchild<child");
    delete(&mut cluster, &b, Propagation::Background);
    assert_eq!(secrets(&cluster), "");
}

#[test]
fn an_owner_that_went_while_the_server_was_down_is_noticed_and_an_unknown_kind_is_not_guessed_at() {
    let mut cluster = cluster();
    let owner = cluster.apply(owned("owner", &[], &[])).unwrap();
    cluster.apply(owned("child", &[&owner], &[])).unwrap();
    let mut foreign = owned("foreign", &[&owner], &[]);
    foreign["metadata"]["ownerReferences"][0]["kind"] = "Widget".into();
    cluster.apply(foreign).unwrap();
    cluster.perform(Write::Delete { object: owner, options: DeleteOptions::default() }).unwrap();
    cluster.apply(owned("owner", &[], &[])).unwrap();
    cluster.restart(controllers("the CA"));
    cluster.settle();
    assert_eq!(secrets(&cluster), "foreign<owner owner");
}

#[test]
fn orphaning_frees_any_number_of_dependents() {
    let mut cluster = cluster();
    let owner = cluster.apply(owned("owner", &[], &[])).unwrap();
    (0..250).for_each(|n| _ = cluster.apply(owned(&format!("child-{n}"), &[&owner], &[])).unwrap());
    delete(&mut cluster, &owner, Propagation::Orphan);
    assert_eq!(cluster.state().count(Resource::Secrets), 250);
    assert!(!secrets(&cluster).contains('<'));
}

#[test]
fn foreground_deletion_waits_for_the_deepest_dependent_but_not_for_itself() {
    let mut cluster = cluster();
    let top = cluster.apply(owned("a", &[], &[])).unwrap();
    let middle = cluster.apply(owned("b", &[&top], &[])).unwrap();
    let held = cluster.apply(owned("c", &[&middle], &["example.com/hold"])).unwrap();
    delete(&mut cluster, &top, Propagation::Foreground);
    assert_eq!(secrets(&cluster), "a! b<a! c<b!");
    release(&mut cluster, &held);
    assert_eq!(secrets(&cluster), "");

    let hen = cluster.apply(owned("hen", &[], &[])).unwrap();
    let egg = cluster.apply(owned("egg", &[&hen], &[])).unwrap();
    cluster.apply(owned("hen", &[&egg], &[])).unwrap();
    delete(&mut cluster, &hen, Propagation::Foreground);
    assert_eq!(secrets(&cluster), "");
}

#[test]
fn a_namespace_is_furnished_and_says_what_holds_up_its_deletion() {
    let mut cluster = cluster();
    let namespace =
        cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})).unwrap();
    let mut held = owned("held", &[], &["example.com/hold"]);
    held["metadata"]["namespace"] = "shop".into();
    let held = cluster.apply(held).unwrap();
    cluster.settle();
    let ca = cluster.state().find(Resource::ConfigMaps, "shop", "kube-root-ca.crt").unwrap();
    assert_eq!(ca.to_value()["data"]["ca.crt"], "the CA");
    assert!(cluster.state().find(Resource::ServiceAccounts, "shop", "default").is_some());

    delete(&mut cluster, &namespace, Propagation::Background);
    let status = &cluster.state().get(&namespace.key).unwrap().to_value()["status"];
    assert_eq!(status["conditions"][1]["message"], "Finalizers remaining: example.com/hold");
    release(&mut cluster, &held);
    assert!(cluster.state().everything().all(|object| object.namespace() != "shop" && object.name() != "shop"));
}

#[test]
fn an_event_goes_an_hour_after_it_was_last_seen() {
    let mut cluster = cluster();
    let event = |seen: muster_model::Time| {
        json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "lastTimestamp": seen,
               "involvedObject": {"kind": "Pod", "namespace": "default", "name": "p"}})
    };
    for _ in 0..2 {
        cluster.apply(event(cluster.now())).unwrap();
        cluster.run_for(3599);
        assert_eq!(cluster.state().count(Resource::Events), 1);
    }
    cluster.run_for(1);
    assert_eq!((cluster.state().count(Resource::Events), cluster.next_wake()), (0, None));
}

fn definition(plural: &str, kind: &str) -> Value {
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
           "metadata": {"name": format!("{plural}.example.com")},
           "spec": {"group": "example.com", "scope": "Namespaced", "names": {"plural": plural, "kind": kind}, "versions": [version]}})
}

#[test]
fn a_definition_takes_its_objects_and_their_dependents_along_and_frees_its_names() {
    let mut cluster = cluster();
    let first = cluster.apply(definition("widgets", "Widget")).unwrap();
    cluster.settle();
    cluster.apply(definition("gadgets", "Widget")).unwrap();
    cluster.settle();
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "one"}});
    let made = cluster.apply(widget.clone()).unwrap();
    assert_eq!(made.key.resource.plural(), "widgets");
    cluster.apply(owned("part", &[&made], &[])).unwrap();

    delete(&mut cluster, &first, Propagation::Background);
    assert_eq!((cluster.state().get(&made.key).is_none(), secrets(&cluster).as_str()), (true, ""));
    assert_eq!(cluster.apply(widget).unwrap().key.resource.plural(), "gadgets");
}

#[test]
fn an_aggregated_role_follows_its_sources_even_in_a_circle() {
    let mut cluster = cluster();
    let role = |name: &str, mut fields: Value| {
        fields["metadata"] = json!({"name": name, "labels": {"team": "ops"}});
        Write::Create { resource: Resource::ClusterRoles, object: fields }
    };
    let aggregating = json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"team": "ops"}}]}});
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    let [left, _] = ["left", "right"].map(|name| cluster.perform(role(name, aggregating.clone())).unwrap().object);
    let source = cluster.perform(role("source", json!({"rules": rules}))).unwrap().object;
    cluster.settle();
    assert_eq!(cluster.state().get(&left.key).unwrap().to_value()["rules"], rules);
    delete(&mut cluster, &source, Propagation::Background);
    assert!(cluster.state().get(&left.key).unwrap().to_value()["rules"].as_array().is_none_or(Vec::is_empty));
}

#[test]
fn a_fixture_comes_back_and_keeps_what_was_added_to_it() {
    let wanted = json!({"metadata": {"namespace": "default", "name": "fixed"}, "data": {"a": "1"}});
    let key = Key::of(Resource::ConfigMaps, &wanted);
    let mut cluster = Sandbox::new(vec![Box::new(Fixtures::new([(Resource::ConfigMaps, wanted.clone())]))]);
    let made = cluster.perform(Write::Create { resource: Resource::ConfigMaps, object: wanted }).unwrap().object;
    delete(&mut cluster, &made, Propagation::Background);
    cluster.patch(&key, json!({"data": {"a": "2", "b": "3"}})).unwrap();
    cluster.settle();
    assert_eq!(cluster.state().get(&key).unwrap().to_value()["data"], json!({"a": "1", "b": "3"}));
}

#[test]
fn a_namespace_loses_its_pods_first_and_the_rest_after_the_last() {
    let mut cluster = cluster();
    let namespace =
        cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})).unwrap();
    cluster.settle();
    let pod = |number: usize| {
        let metadata = json!({"name": format!("p{number}"), "namespace": "shop", "finalizers": ["example.com/hold"]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}})
    };
    let pods: Vec<_> = (0..120).map(|number| cluster.apply(pod(number)).unwrap()).collect();
    delete(&mut cluster, &namespace, Propagation::Background);
    assert!(cluster.state().all(Resource::Pods).all(|pod| pod.meta.is_deleting()));
    for pod in &pods {
        assert!(cluster.state().find(Resource::ServiceAccounts, "shop", "default").is_some());
        release(&mut cluster, pod);
    }
    assert!(cluster.state().get(&namespace.key).is_none());
}
