//! The registry's own rules, seen through a sandbox without controllers.

use muster_engine::Sandbox;
use muster_model::{DeleteOptions, Key, Ledger, Resource, Time, Write};
use muster_registry::{Action, Effect, Registry, Settings};
use serde_json::{Value, json};

fn service(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

fn delete(cluster: &mut Sandbox, key: &Key, grace: Option<i64>) -> (Effect, Option<Time>) {
    let options = DeleteOptions { grace_period_seconds: grace, ..Default::default() };
    let outcome = cluster.act(key, "", Action::Delete(options)).unwrap();
    (outcome.effect, outcome.object.meta.deletion)
}

#[test]
fn a_grace_period_can_only_be_shortened_and_counts_from_the_first_request() {
    let mut cluster = Sandbox::new(Vec::new());
    let spec = json!({"nodeName": "a", "containers": [{"name": "app", "image": "app"}]});
    let key = cluster
        .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}))
        .unwrap()
        .key
        .clone();
    let after = |seconds| Some(Sandbox::START.plus_seconds(seconds));
    assert_eq!(delete(&mut cluster, &key, None), (Effect::Deleting, after(30)));
    cluster.run_for(2);
    assert_eq!(delete(&mut cluster, &key, Some(60)), (Effect::Deleting, after(30)));
    assert_eq!(delete(&mut cluster, &key, Some(5)), (Effect::Deleting, after(5)));
    assert_eq!(delete(&mut cluster, &key, Some(0)).0, Effect::Deleted);
}

#[test]
fn no_address_or_port_is_given_twice_and_a_full_range_says_so() {
    let settings =
        Settings { service_range: "10.96.0.0/28".parse().unwrap(), node_ports: 30000..=30019, ..Settings::default() };
    let mut cluster = Sandbox::with(Registry::new(settings, 0), Default::default(), Sandbox::START, Vec::new());
    let mut create = |n| cluster.apply(service(&format!("s{n}"), json!({"type": "NodePort", "ports": [{"port": 80}]})));
    // Sixteen addresses, less the network, the broadcast and the name server.
    let specs: Vec<_> = (0..13).map(|n| create(n).unwrap().to_value()["spec"].take()).collect();
    for field in ["/clusterIP", "/ports/0/nodePort"] {
        assert_eq!(specs.iter().map(|spec| spec.pointer(field)).collect::<std::collections::HashSet<_>>().len(), 13);
    }
    assert!(create(13).unwrap_err().message.contains("range is full"));
}

#[test]
fn a_service_keeps_what_it_was_given_for_as_long_as_its_type_can_use_it() {
    let mut cluster = Sandbox::new(Vec::new());
    let mut replace = |spec: Value| {
        let key = Key::new(Resource::Services, "default", "web");
        let action = if cluster.state().get(&key).is_some() { Action::Update } else { Action::Create };
        let spec = cluster.act(&key, "", action(service("web", spec))).unwrap().object.to_value()["spec"].take();
        (spec["clusterIP"].clone(), spec["ports"][0]["nodePort"].clone())
    };
    let ports = json!([{"port": 80}]);
    let (address, port) = replace(json!({"type": "NodePort", "ports": ports}));
    assert!(address.is_string() && port.is_number());
    assert_eq!(replace(json!({"type": "LoadBalancer", "ports": ports})), (address.clone(), port.clone()));
    assert_eq!(replace(json!({"ports": [{"port": 80, "nodePort": port}]})), (address, Value::Null));
    assert_eq!(replace(json!({"type": "ExternalName", "externalName": "example.com"})), (Value::Null, Value::Null));
}

#[test]
fn a_full_disk_refuses_what_is_new_and_lets_deletions_through() {
    let mut cluster = Sandbox::new(Vec::new());
    let held =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "finalizers": ["example.com/hold"]}});
    let object = cluster.apply(held).unwrap();
    let (mut ledger, mut registry) = (Ledger::new(cluster.state().clone()), Registry::new(Settings::default(), 0));
    registry.set_room(false);
    let mut code = |write| match registry.perform(&mut ledger, write, Sandbox::START) {
        Err(muster_registry::Halt::Refused(error)) => error.code,
        _ => 200,
    };
    assert_eq!(
        code(Write::Create {
            resource: Resource::Secrets,
            object: json!({"metadata": {"namespace": "default", "name": "b"}})
        }),
        507
    );
    assert_eq!(code(Write::Delete { object: object.clone(), options: DeleteOptions::default() }), 200);
    assert_eq!(code(Write::Patch { object, patch: json!({"metadata": {"finalizers": null}}) }), 200);
    assert_eq!(ledger.state().count(Resource::Secrets), 0);
}
