use std::collections::BTreeSet;

use muster_model::{Ledger, Resource, State};
use serde_json::{Value, json};

use super::rights;
use super::sight::Sight;
use crate::node::view::View;
use crate::wire::{Edit, Target};

fn object(name: &str, mut rest: Value) -> Value {
    let mut metadata = json!({"namespace": "n", "name": name, "uid": name});
    metadata.as_object_mut().unwrap().extend(rest["metadata"].as_object().cloned().unwrap_or_default());
    rest["metadata"] = metadata;
    rest
}

/// Every object, without the revisions that each copy counts for itself.
fn contents(state: &State) -> Vec<Value> {
    let plain = |mut value: Value| value["metadata"].as_object_mut().unwrap().remove("resourceVersion").map(|_| value);
    state.everything().filter_map(|object| plain(object.to_value())).collect()
}

fn draw(rng: &mut fastrand::Rng, generation: u32) -> (Resource, Value) {
    let (kind, flag) = (rng.u8(..6), rng.bool());
    let [name, other, third] = [(); 3].map(|()| rng.u8(..4).to_string());
    let node = if flag { "here" } else { "there" };
    let (resource, rest) = match kind {
        0 | 1 => {
            let volumes = json!([{"secret": {"secretName": other}}, {"persistentVolumeClaim": {"claimName": third}}]);
            let spec = json!({"nodeName": node, "volumes": volumes});
            (Resource::Pods, json!({"metadata": {"generation": generation}, "spec": spec, "status": {"podIP": other}}))
        }
        2 => (Resource::Secrets, json!({"data": {if flag { "tls.crt" } else { "key" }: other}})),
        3 => (Resource::PersistentVolumeClaims, json!({"spec": {"volumeName": other}})),
        4 => {
            let metadata = json!({"namespace": "", "annotations": {"muster.dev/node": node}});
            let spec = json!({"claimRef": {"namespace": "n", "name": other}});
            (Resource::PersistentVolumes, json!({"metadata": metadata, "spec": spec}))
        }
        _ => (Resource::Ingresses, json!({"spec": {"tls": [{"secretName": other}]}})),
    };
    (resource, object(&name, rest))
}

#[test]
fn a_view_kept_by_changes_equals_a_fresh_one_and_survives_a_restart() {
    let (mut rng, mut ledger) = (fastrand::Rng::with_seed(4), Ledger::default());
    let [folder, other_folder] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (mut sight, _) = Sight::new("here".into(), ledger.state());
    let (mut kept, mut fresh) = (View::load(folder.path()), View::load(other_folder.path()));
    for generation in 0..2000 {
        let (resource, value) = draw(&mut rng, generation);
        match ledger.state().get(&muster_model::Key::of(resource.clone(), &value)).cloned() {
            Some(old) if rng.bool() => ledger.remove(&old),
            _ => ledger.put(resource, value),
        };
        if rng.bool() {
            continue;
        }
        let (changes, state) = (ledger.take_changes(), ledger.state());
        kept.commit(sight.follow(&changes, state), false);
        fresh.commit(Sight::new("here".into(), state).1, true);
        assert_eq!(contents(kept.state()), contents(fresh.state()), "step {generation}");

        let values = |resource| state.all(resource).map(|object| object.to_value());
        let own = values(Resource::Pods).filter(|pod| pod["spec"]["nodeName"] == "here");
        let mounted: Vec<_> = own.map(|pod| pod["spec"]["volumes"][0]["secret"]["secretName"].clone()).collect();
        let served: Vec<_> =
            values(Resource::Ingresses).map(|own| own["spec"]["tls"][0]["secretName"].clone()).collect();
        let due = state.all(Resource::Secrets).filter(|secret| {
            let (name, is_tls) = (json!(secret.name()), secret.to_value()["data"].get("tls.crt").is_some());
            mounted.contains(&name) || (is_tls && served.contains(&name))
        });
        let seen: BTreeSet<_> = kept.state().all(Resource::Secrets).map(|secret| secret.name()).collect();
        assert_eq!(seen, due.map(|secret| secret.name()).collect(), "step {generation}");
    }
    assert_eq!(contents(View::load(folder.path()).state()), contents(kept.state()));
}

#[test]
fn after_a_reboot_no_ordinal_starts_from_the_saved_view() {
    let (folder, mut ledger) = (tempfile::tempdir().unwrap(), Ledger::default());
    for kind in ["ReplicaSet", "StatefulSet"] {
        let metadata = json!({"ownerReferences": [{"kind": kind, "controller": true}]});
        ledger.put(Resource::Pods, object(kind, json!({"metadata": metadata, "spec": {"nodeName": "here"}})));
    }
    View::load(folder.path()).commit(Sight::new("here".into(), ledger.state()).1, true);
    let pods = || View::load(folder.path()).state().everything().map(|pod| pod.key.name.clone()).collect::<Vec<_>>();
    assert_eq!(pods(), ["ReplicaSet", "StatefulSet"]);

    let file = folder.path().join("view.jsonl");
    let saved = std::fs::read_to_string(&file).unwrap().replacen("{\"Boot\":\"", "{\"Boot\":\"earlier", 1);
    std::fs::write(file, saved + "{\"Items\":{\"ite").unwrap();
    assert_eq!(pods(), ["ReplicaSet"]);
}

#[test]
fn a_node_reports_only_on_its_own_pods_and_only_what_can_be_stored() {
    let mut ledger = Ledger::default();
    let pod = ledger.put(Resource::Pods, object("web", json!({"kind": "Pod", "spec": {"nodeName": "here"}})));
    let refusal = |node, status| {
        let version = pod.meta.resource_version;
        rights::edit(node, &Target::of(&pod), version, Edit::Status(status), ledger.state()).err().map(|why| why.code)
    };
    assert_eq!(refusal("here", json!({"phase": "Running"})), None);
    assert_eq!(refusal("there", json!({"phase": "Running"})), Some(403));
    assert_eq!(refusal("here", json!({"phase": 1})), Some(400));
    assert_eq!(refusal("here", json!({"message": "x".repeat(muster_schema::MAX_BODY_BYTES)})), Some(413));
    assert!(serde_json::from_str::<Edit>(r#"{"Status": {"$serde_json::private::RawValue": "{}"}}"#).is_err());
}
