//! Random pods, nodes and restarts, judged by a count of everything that shares no code with the scheduler.

use std::collections::BTreeMap;

use muster_model::Resource::{Nodes, Pods};
use muster_model::{Change, Key, Quantity, Ref};
use serde_json::{Value, json};

use crate::fixture::*;

/// What the judge knows, rebuilt from the changes.
#[derive(Default)]
struct Scene(BTreeMap<Key, (Ref, Value)>);

impl Scene {
    fn nodes(&self) -> impl Iterator<Item = &(Ref, Value)> {
        self.0.values().filter(|(object, _)| object.key.resource == Nodes)
    }

    fn domain(&self, node: &str, topology: &Value) -> Option<&str> {
        self.0.get(&key(Nodes, node))?.0.meta.labels.get(topology.as_str()?)
    }

    fn fits(&self, pod: &Value, node: &str) -> bool {
        let placed = || self.0.values().filter(|(other, _)| !other.node.is_empty());
        let cpu = |pod: &Value| {
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str().unwrap().parse::<Quantity>().unwrap()
        };
        let selects = |rule: &Value, pod: &Value| rule["labelSelector"]["matchLabels"] == pod["metadata"]["labels"];
        let near = |rule: &Value, node: &str, other: &Ref| {
            self.domain(node, &rule["topologyKey"]) == self.domain(&other.node, &rule["topologyKey"])
        };
        let term = |pod: &Value, kind: &str| pod["spec"]["affinity"][kind][REQUIRED][0].clone();

        let taken: Quantity = placed().filter(|(other, _)| other.node == node).map(|(_, other)| cpu(other)).sum();
        let repels = |one: &Value, other: &Value, resident: &Ref| {
            let rule = term(one, "podAntiAffinity");
            selects(&rule, other) && near(&rule, node, resident)
        };
        let wish = term(pod, "podAffinity");
        let company = || placed().filter(|(_, other)| selects(&wish, other));
        let constraint = &pod["spec"]["topologySpreadConstraints"][0];
        let count = |node: &str| {
            let live = placed().filter(|(other, _)| !other.meta.is_deleting());
            live.filter(|(other, value)| selects(constraint, value) && near(constraint, node, other)).count()
        };
        let fewest = self.nodes().map(|(node, _)| count(node.name())).min().unwrap();

        self.0[&key(Nodes, node)].1["spec"]["unschedulable"] != true
            && taken + cpu(pod) <= Quantity::from_units(2)
            && !placed().any(|(resident, other)| repels(pod, other, resident) || repels(other, pod, resident))
            && (wish.is_null()
                || company().any(|(other, _)| near(&wish, node, other))
                || (company().count() == 0 && selects(&wish, pod)))
            && count(node) + usize::from(selects(constraint, pod)) - fewest <= 1
    }

    fn follow(&mut self, change: &Change, seed: u64) {
        if let Some(before) = change.before.as_ref().filter(|before| before.node != change.object.node) {
            assert!(self.fits(&before.to_value(), &change.object.node), "seed {seed}: {before:?} does not fit");
        }
        match change.after() {
            Some(after) => self.0.insert(after.key.clone(), (after.clone(), after.to_value())),
            None => self.0.remove(change.key()),
        };
    }
}

fn random_pod(rng: &mut fastrand::Rng, step: usize) -> Value {
    let mut pick = |options: &[&'static str]| options[rng.usize(..options.len())];
    let (app, other, topology) = (pick(&["x", "y", "z"]), pick(&["x", "y", "z"]), pick(&[HOST, ZONE]));
    let mut spec = match pick(&["plain", "podAffinity", "podAntiAffinity", "spread", "spread"]) {
        "plain" => json!({}),
        "spread" => json!({"topologySpreadConstraints": spread(other, topology, "DoNotSchedule")}),
        kind => json!({"affinity": affinity(kind, other, topology)}),
    };
    spec["priorityClassName"] = pick(&["", "", "", "high", "higher"]).into();
    pod(&format!("{app}-{step}"), pick(&["0", "500m", "1"]), spec)
}

#[test]
fn every_binding_fits_and_no_pod_waits_that_would() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut cluster, mut scene) = (Cluster::with_nodes("a0 a1 b0"), Scene::default());
        for step in 2..70 {
            let mut any = |resource| {
                let names: Vec<_> = cluster.sandbox.state().all(resource).map(|one| one.name().to_owned()).collect();
                rng.choice(names)
            };
            match (any(Pods), any(Nodes).unwrap(), rng.u8(..20)) {
                (Some(pod), _, 0..=3) => cluster.delete(Pods, &pod),
                (Some(pod), _, 4) => cluster.patch(Pods, &pod, json!({"metadata": {"labels": {"app": "y"}}})),
                (_, node, 5) => cluster.cordon(&node, rng.bool()),
                (_, node, 6) => cluster.patch(Nodes, &node, json!({"metadata": {"labels": {ZONE: "c"}}})),
                (_, _, 7) => cluster.add_node(&format!("b{step}")),
                (_, _, 8) => cluster.restart(),
                _ => cluster.apply(random_pod(&mut rng, step)),
            }
            let changes = cluster.sandbox.take_changes();
            changes
                .iter()
                .filter(|change| matches!(change.resource(), Pods | Nodes))
                .for_each(|change| scene.follow(change, seed));
            for (pod, value) in scene.0.values().filter(|(pod, _)| pod.key.resource == Pods && pod.node.is_empty()) {
                let room = scene.nodes().find(|(node, _)| scene.fits(value, node.name()));
                assert!(room.is_none(), "seed {seed}, step {step}: {pod:?} waits, but fits on {:?}", room.unwrap().0);
            }
        }
    }
}
