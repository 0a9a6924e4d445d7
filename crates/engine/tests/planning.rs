use muster_engine::Sandbox;
use muster_model::{ApiError, Change, Controller, Key, Plan, Resource, World, Write};
use serde_json::json;

/// Copies each ConfigMap into the namespace `copies`, and says so.
struct Copier;

impl Controller for Copier {
    fn name(&self) -> &'static str {
        "copier"
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        wake.extend(
            (*change.resource() == Resource::ConfigMaps && change.key().namespace == "default")
                .then(|| change.key().clone()),
        );
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        if world.state.find(Resource::ConfigMaps, "copies", &key.name).is_none() {
            plan.create(Resource::ConfigMaps, json!({"metadata": {"namespace": "copies", "name": key.name}}));
            plan.normal(world.state.get(key).unwrap(), "Copied", "done");
        }
        plan
    }

    fn refused(&mut self, key: &Key, _: &Write, error: &ApiError, world: &World) -> Plan {
        let mut plan = Plan::default();
        plan.warning(world.state.get(key).unwrap(), "Failed", error.to_string());
        plan
    }
}

fn events(cluster: &Sandbox) -> Vec<String> {
    let events = cluster.state().all(Resource::Events).map(|event| event.to_value());
    let mut lines: Vec<_> =
        events.map(|event| format!("{} x{}", event["reason"].as_str().unwrap(), event["count"])).collect();
    lines.sort();
    lines
}

#[test]
fn a_refused_plan_stops_there_and_is_retried_with_back_off() {
    let mut cluster = Sandbox::new(vec![Box::new(Copier)]);
    cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})).unwrap();
    // At 0, 10, 30, 70, 150, 310 and 630 ms.
    cluster.run_for(1);
    assert_eq!(events(&cluster), ["Failed x7"]);

    cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "copies"}})).unwrap();
    cluster.run_for(1);
    assert_eq!((events(&cluster), cluster.next_wake()), (vec!["Copied x1".into(), "Failed x7".into()], None));
}

#[test]
fn a_flood_of_events_about_one_object_is_thinned() {
    let mut cluster = Sandbox::new(vec![Box::new(Copier)]);
    for n in 0..100 {
        cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"n": n.to_string()}})).unwrap();
        cluster.settle();
    }
    assert_eq!(events(&cluster), ["Failed x25"]);
}
