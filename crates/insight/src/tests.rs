use muster_model::{Object, Resource, State};
use serde_json::{Value, json};

use super::*;

/// A Deployment `web` of one replica, whose only pod has this status.
fn cluster(spec: Value, pod_status: Value, others: Vec<(Resource, Value)>) -> State {
    let metadata = |name: &str, owner: &str| {
        json!({
            "namespace": "shop", "name": name, "uid": name, "labels": {"pod-template-hash": "h"},
            "annotations": {"deployment.kubernetes.io/revision": "2"},
            "ownerReferences": [{"uid": owner, "controller": true}],
        })
    };
    let status = json!({"replicas": 1, "updatedReplicas": 1});
    let pod = json!({"nodeName": "a", "containers": [{"name": "app", "image": "web:2"}]});
    let objects = [
        (
            Resource::Deployments,
            json!({"kind": "Deployment", "metadata": metadata("web", ""), "spec": spec, "status": status}),
        ),
        (Resource::ReplicaSets, json!({"metadata": metadata("web-h", "web")})),
        (Resource::Pods, json!({"metadata": metadata("web-h-1", "web-h"), "spec": pod, "status": pod_status})),
    ];
    State::restore(0, objects.into_iter().chain(others).map(|(resource, object)| Object::encode(resource, object, 0)))
}

fn workload(state: &State) -> Workload<'_> {
    Workload::new(state.find(Resource::Deployments, "shop", "web").unwrap(), state)
}

fn container(mut fields: Value) -> Value {
    (fields["name"], fields["image"]) = ("app".into(), "web:2".into());
    json!({"containerStatuses": [fields]})
}

fn event(reason: &str, message: &str) -> Vec<(Resource, Value)> {
    let about = json!({"uid": "web-h-1", "fieldPath": "spec.containers{app}"});
    let metadata = json!({"namespace": "shop", "name": "e"});
    vec![(
        Resource::Events,
        json!({"metadata": metadata, "involvedObject": about, "reason": reason, "message": message}),
    )]
}

#[test]
fn each_cause_is_named_with_its_fix() {
    let waiting = |reason, message| container(json!({"state": {"waiting": {"reason": reason, "message": message}}}));
    let ended = |how: Value| container(json!({"restartCount": 3, "lastState": {"terminated": how}}));
    let running = || container(json!({"state": {"running": {}}}));
    let unplaced = "0/1 nodes are available: 1 Insufficient cpu. preemption: no victims";
    let lost = json!({"metadata": {"name": "a"}, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    let cases = [
        (
            waiting("ImagePullBackOff", "Back-off"),
            event("Failed", "Failed to pull image: not found"),
            "web:2 of container app was not found. Correct",
        ),
        (
            waiting("ErrImagePull", "401 Unauthorized"),
            vec![],
            "Unauthorized. Check the name, and give the pod imagePullSecrets",
        ),
        (
            waiting("CreateContainerConfigError", "secret \"key\" not found"),
            vec![],
            "\"key\" not found. Create the Secret",
        ),
        (waiting("ContainerCreating", ""), event("FailedMount", "configmap \"c\" not found"), "Create the ConfigMap"),
        (running(), event("Unhealthy", "Readiness probe failed: no\ndatabase"), "probe failed: no database. Check"),
        (running(), event("FailedMount", "configmap \"c\" not found"), "not ready yet"),
        (
            ended(json!({"exitCode": 7})),
            vec![],
            "code 7 (restarts: 3). Read `kubectl -n shop logs web-h-1 -c app --previous`",
        ),
        (ended(json!({"exitCode": 137, "reason": "OOMKilled"})), vec![], "Raise its memory limit"),
        (
            ended(json!({"exitCode": 143})),
            event("Unhealthy", "Liveness probe failed: 404"),
            "Liveness probe failed: 404",
        ),
        (
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": unplaced}]}),
            vec![],
            "Insufficient cpu. Lower",
        ),
        (running(), vec![(Resource::Nodes, lost)], "node a, which is not ready"),
        (json!({}), vec![], "Nothing is failing so far"),
    ];
    for (status, others, expected) in cases {
        let said = why(&workload(&cluster(json!({"replicas": 1}), status, others))).to_string();
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn a_pause_and_a_budget_are_causes_too() {
    let paused = cluster(json!({"replicas": 1, "paused": true}), json!({}), vec![]);
    assert_eq!(why(&workload(&paused)).fix, "Run `kubectl -n shop rollout resume deployment/web`.");
    let status = json!({"currentHealthy": 1, "desiredHealthy": 1});
    let others = vec![
        (Resource::Nodes, json!({"metadata": {"name": "a"}, "spec": {"unschedulable": true}})),
        (Resource::PodDisruptionBudgets, json!({"metadata": {"namespace": "shop", "name": "all"}, "status": status})),
    ];
    let said = why(&workload(&cluster(json!({"replicas": 1}), json!({}), others))).cause;
    assert!(said.contains("PodDisruptionBudget all needs 1 healthy pods and has 1"), "{said}");
}

#[test]
fn a_pods_output_cannot_steer_the_terminal() {
    let output = format!("Readiness probe failed: \x1b]0;title\x07\u{9b}2J\r\u{202e}{}", "é".repeat(5000));
    let state =
        cluster(json!({"replicas": 1}), container(json!({"state": {"running": {}}})), event("Unhealthy", &output));
    let picture = Picture::of(&workload(&state));
    assert!(picture.line().starts_with("deployment/web Progressing | revision 2 (web:2): 0 ready, 1 unready, 0% of"));
    for text in [why(&workload(&state)).to_string(), picture.line(), picture.frame(0, false).concat()] {
        assert!(text.len() < 1000 && !text.contains(|it: char| it.is_control() || it == '\u{202e}'), "{text:?}");
    }
}
