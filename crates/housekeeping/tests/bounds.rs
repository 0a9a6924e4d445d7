use muster_engine::Sandbox;
use muster_model::{Change, Controller, Key, Plan, Resource, World};

/// Has thousands of tasks queued at once, each of which records an event.
struct Chatty;

impl Controller for Chatty {
    fn name(&self) -> &'static str {
        "chatty"
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        if *change.key() == Key::new(Resource::Namespaces, "", "default") {
            wake.extend((0..11_000).map(|task| Key::new(Resource::Pods, "default", task.to_string())));
        }
    }

    fn plan(&mut self, key: &Key, _: &World) -> Plan {
        let metadata = serde_json::json!({"namespace": key.namespace, "name": key.name, "uid": key.name});
        let mut plan = Plan::default();
        plan.normal(
            &muster_model::Object::encode(Resource::Pods, serde_json::json!({"metadata": metadata}), 1),
            "Said",
            "",
        );
        plan
    }
}

#[test]
fn events_stay_within_their_bound_however_much_other_work_is_queued() {
    let mut controllers = muster_housekeeping::controllers("");
    controllers.push(Box::new(Chatty));
    let (mut cluster, mut most) = (Sandbox::new(controllers), 0);
    while cluster.step() {
        most = most.max(cluster.state().count(Resource::Events));
    }
    assert!((10_000..=10_000 + Plan::BATCH).contains(&most), "{most}");
}
