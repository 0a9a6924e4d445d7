use muster_delivery::Command;
use muster_delivery::policy::{Policy, Status};
use muster_delivery::prometheus::{Question, Reading};
use muster_model::{Key, Ref, Resource, Write};
use serde_json::{Value, json};

use crate::fixture::{Cluster, annotated, image, manifest, template, text};

fn policy_manifest(mut spec: Value) -> Value {
    (spec["deployment"], spec["service"]) = ("web".into(), "web".into());
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": "web"}, "spec": spec})
}

fn service(name: &str) -> Value {
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

fn governed(spec: Value) -> Cluster {
    let mut cluster = Cluster::running(manifest("Deployment", json!({"replicas": 2, "progressDeadlineSeconds": 60})));
    cluster.apply(service("web"));
    cluster.apply(service("preview"));
    cluster.apply(policy_manifest(spec));
    assert_eq!(cluster.standing(), "Stable 100%");
    cluster
}

/// A canary at 10% for 5 s, with these checks.
fn checked(abort_if: Value) -> Cluster {
    let steps = json!([{"weight": 10}, {"pause": {"seconds": 5}}]);
    let mut cluster = governed(json!({"canary": {"steps": steps}, "abortIf": abort_if}));
    cluster.roll("v2");
    cluster
}

fn until_approved() -> Value {
    json!({"canary": {"steps": [{"replicas": 1, "weight": 2}, {"pause": {}}, {"weight": 60}, {"pause": {"seconds": 5}}]}})
}

impl Cluster {
    fn policy(&self) -> Ref {
        self.sandbox.state().get(&Key::new(Resource::RolloutPolicies, "default", "web")).unwrap().clone()
    }

    fn release_status(&self) -> Status {
        Policy::of(&self.policy()).status.clone()
    }

    fn standing(&self) -> String {
        format!("{:?} {}%", self.release_status().reason, self.release_status().weight)
    }

    fn hash_of(&self, wanted: &str) -> String {
        let set = self.all(Resource::ReplicaSets).into_iter().find(|set| image(set) == wanted).unwrap();
        set.meta.labels.get("pod-template-hash").unwrap().into()
    }

    /// As `web: v1=98 v2=2; preview: v2=100`.
    fn routes(&self) -> String {
        let splits = self.release_status().routing.unwrap().services;
        let split = |split: &muster_services::split::Split| {
            let set =
                |hash| self.sandbox.state().find(Resource::ReplicaSets, "default", &format!("web-{hash}")).unwrap();
            let groups =
                split.groups.iter().map(|it| format!(" {}={}", image(set(it.pod_template_hash.clone())), it.weight));
            format!("{}:{}", split.name, groups.collect::<String>())
        };
        splits.iter().map(split).collect::<Vec<_>>().join("; ")
    }

    fn command(&mut self, command: Result<Command, String>) {
        self.write(Write::Patch { object: self.policy(), patch: command.unwrap().patch() });
    }

    fn promote(&mut self) {
        self.command(Command::promote(&self.release_status(), false));
    }

    fn add_router(&mut self, ready: &str) {
        let metadata = json!({"name": "a", "labels": {"muster.dev/load-balancer": "true"}});
        let object = self.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}));
        self.write(Write::status(&object, json!({"conditions": [{"type": "Ready", "status": ready}]})));
    }

    fn confirm(&mut self, counts: Value) {
        let applied = json!({"serial": self.release_status().routing.unwrap().serial, "counts": counts});
        let annotations = json!({"muster.dev/traffic": json!({self.policy().meta.uid.as_str(): applied}).to_string()});
        let metadata = json!({"name": "a.traffic", "namespace": "kube-node-lease", "annotations": annotations});
        self.apply(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}));
    }

    fn count(&mut self, requests: u64, errors: u64) {
        self.confirm(json!({self.hash_of("v2"): {"requests": requests, "errors": errors}}));
    }

    fn answer(&mut self, reading: Reading) {
        let patch = Question::unanswered(&self.policy()).unwrap().answer(reading);
        self.write(Write::Patch { object: self.policy(), patch });
    }

    fn assert_aborted(&mut self, cause: &str) {
        self.run_pods();
        assert_eq!((self.standing(), self.pods()), ("Aborted 0%".into(), "v1 v1".into()));
        assert!(
            self.routes().starts_with("web: v1=100") && self.release_status().message.contains(cause),
            "{:?}",
            self.release_status()
        );
        assert_eq!(self.condition("Progressing"), "False ProgressDeadlineExceeded");
    }

    fn assert_released(&mut self, pods: &str) {
        self.run_pods();
        assert_eq!((self.standing(), self.pods()), ("Stable 100%".into(), pods.into()));
        assert_eq!(self.condition("Progressing"), "True NewReplicaSetAvailable");
    }
}

#[test]
fn a_canary_walks_its_steps_through_restarts_scaling_and_long_pauses() {
    let mut cluster = governed(until_approved());
    cluster.set_image("v2");
    assert_eq!([cluster.pods(), cluster.routes()], ["v1 v1 v2(unready)", "web: v1=100"]);
    cluster.run_pods();
    cluster.wait(1000);
    cluster.restart();
    assert_eq!([cluster.standing(), cluster.routes()], ["AwaitingApproval 2%", "web: v1=98 v2=2"]);
    assert_eq!(cluster.condition("Progressing"), "Unknown DeploymentPaused");
    cluster.edit(json!({"replicas": 3}));
    cluster.run_pods();
    assert_eq!(cluster.pods(), "v1 v1 v1 v2");

    let approval = Command::promote(&cluster.release_status(), false);
    cluster.command(approval.clone());
    assert_eq!(cluster.standing(), "AwaitingPods 2%");
    cluster.run_pods();
    cluster.command(approval);
    cluster.wait(4);
    cluster.restart();
    assert_eq!([cluster.standing(), cluster.pods()], ["AwaitingTime 60%", "v1 v1 v1 v2 v2"]);
    cluster.wait(1);
    cluster.assert_released("v2 v2 v2");

    cluster.set_image("v1");
    cluster.assert_released("v1 v1 v1");
    cluster.roll("v2");
    assert_eq!(cluster.standing(), "AwaitingApproval 2%", "what was undone takes the steps again");
}

#[test]
fn nothing_starts_stops_or_is_published_before_the_nodes_confirm() {
    let mut cluster = governed(until_approved());
    cluster.add_router("True");
    cluster.roll("v2");
    assert_eq!([cluster.standing(), cluster.pods()], ["AwaitingNodes 0%", "v1 v1"]);
    cluster.confirm(json!({}));
    cluster.run_pods();
    assert_eq!([cluster.standing(), cluster.routes()], ["AwaitingNodes 0%", "web: v1=98 v2=2"]);
    cluster.confirm(json!({}));
    cluster.command(Command::abort(&cluster.release_status()));
    assert_eq!([cluster.standing(), cluster.routes(), cluster.pods()], ["AwaitingNodes 2%", "web: v1=100", "v1 v1 v2"]);
    cluster.add_router("Unknown");
    cluster.assert_aborted("a user");
    cluster.set_image("v1");
    cluster.assert_released("v1 v1");
}

#[test]
fn errors_abort_and_no_data_is_no_pass() {
    let limits = json!({"errorPercentAbove": 5});
    let mut cluster = checked(limits.clone());
    cluster.count(19, 19);
    cluster.wait(1000);
    assert_eq!(cluster.standing(), "AwaitingData 10%");
    cluster.count(20, 19);
    cluster.assert_aborted("19 of 20 requests failed");

    let mut cluster = checked(limits.clone());
    cluster.count(20, 1);
    cluster.wait(5);
    cluster.assert_released("v2 v2");

    let mut cluster = checked(limits);
    cluster.promote();
    assert_eq!(cluster.standing(), "AwaitingData 10%");
    cluster.promote();
    cluster.assert_released("v2 v2");
}

#[test]
fn restarts_abort_and_automatic_rollback_then_restores_the_template() {
    let crash = |cluster: &mut Cluster| {
        let pod = cluster.active().into_iter().find(|pod| image(pod) == "v2").unwrap();
        cluster.report(&pod, json!({"phase": "Running", "containerStatuses": [{"name": "app", "restartCount": 1}]}));
    };
    let mut cluster = checked(json!({"restartsAbove": 0}));
    crash(&mut cluster);
    cluster.assert_aborted("restarts");
    cluster.apply(annotated(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": cluster.get().to_value()["spec"]}), "rollback", "auto"));
    cluster.assert_released("v1 v1");
}

#[test]
fn a_query_is_repeated_and_only_a_value_within_bounds_passes() {
    let limits = json!({"prometheus": {"query": "up{h=\"$NEW_HASH\"}", "above": 1, "intervalSeconds": 6}});
    for (reading, passes) in [((0.0, 1.0), true), ((0.0, 2.0), false)] {
        let mut cluster = checked(limits.clone());
        assert_eq!(cluster.release_status().question.unwrap().query, format!("up{{h={:?}}}", cluster.hash_of("v2")));
        cluster.answer(Err("down".into()));
        cluster.wait(6);
        assert_eq!(cluster.release_status().message, "waiting for Prometheus (down)");
        cluster.answer(Ok(reading));
        if passes { cluster.assert_released("v2 v2") } else { cluster.assert_aborted("gave 2.0, above 1") }
    }
}

#[test]
fn a_job_must_succeed() {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": "check"}]});
    for code in [0, 1] {
        let mut cluster = checked(json!({"jobFails": {"template": {"spec": pod}, "ttlSecondsAfterFinished": 0}}));
        cluster.wait(100);
        assert_eq!(cluster.standing(), "AwaitingJob 10%");
        let pod = cluster.active().into_iter().find(|pod| image(pod) == "check").unwrap();
        cluster.exit(&pod, code);
        cluster.wait(2);
        if code == 0 { cluster.assert_released("v2 v2") } else { cluster.assert_aborted("Job web-check-") }
    }
    checked(json!({"jobFails": {"template": template("check")}})).assert_aborted("restartPolicy");
}

#[test]
fn blue_green_keeps_the_old_pods_out_of_the_counts_and_returns_to_them() {
    let switched = || {
        let policy = json!({"previewService": "preview", "keepOldSeconds": 100});
        let mut cluster = governed(json!({"blueGreen": policy, "abortIf": {"errorPercentAbove": 5}}));
        cluster.roll("v2");
        assert_eq!([cluster.standing(), cluster.routes()], ["AwaitingApproval 0%", "web: v1=100; preview: v2=100"]);
        cluster.promote();
        cluster.assert_released("v1 v1 v2 v2");
        assert_eq!([cluster.routes(), text(&cluster.get(), "/status/replicas")], ["web: v2=100; preview: v2=100", "2"]);
        cluster
    };
    let mut cluster = switched();
    cluster.wait(101);
    cluster.assert_released("v2 v2");

    let mut cluster = switched();
    cluster.set_image("v1");
    assert_eq!([cluster.routes(), cluster.pods()], ["web: v1=100; preview: v1=100", "v1 v1 v2(stopping) v2(stopping)"]);

    let mut cluster = switched();
    cluster.count(50, 50);
    cluster.assert_aborted("50 of 50");
}

#[test]
fn a_newer_revision_starts_over_and_deleting_the_policy_leaves_a_plain_deployment() {
    let mut cluster = governed(until_approved());
    cluster.roll("v2");
    cluster.promote();
    cluster.roll("v3");
    assert_eq!([cluster.standing(), cluster.pods()], ["AwaitingApproval 2%", "v1 v1 v3"]);
    for replicas in [0, 2] {
        cluster.edit(json!({"replicas": replicas, "revisionHistoryLimit": 0}));
        cluster.run_pods();
    }
    assert_eq!([cluster.standing(), cluster.pods()], ["AwaitingApproval 2%", "v1 v1 v3"]);
    cluster.delete(&cluster.policy());
    cluster.run_pods();
    assert_eq!([cluster.pods(), cluster.condition("Progressing")], ["v3 v3", "True NewReplicaSetAvailable"]);
}

#[test]
fn what_is_missing_or_taken_shows_in_the_status() {
    let mut cluster = Cluster::new(policy_manifest(until_approved()));
    assert_eq!(cluster.standing(), "DeploymentNotFound 0%");
    cluster.workload = cluster.apply(manifest("Deployment", json!({}))).key.clone();
    assert_eq!(cluster.standing(), "AwaitingStable 0%");
    cluster.run_pods();
    cluster.roll("v2");
    assert_eq!([cluster.standing(), cluster.routes()], ["ServiceNotFound 0%", "web: v1=100"]);
    cluster.apply(service("web"));
    let mut second = policy_manifest(until_approved());
    second["metadata"]["name"] = "a".into();
    let second = cluster.apply(second).key.clone();
    assert_eq!(text(cluster.sandbox.state().get(&second).unwrap(), "/status/reason"), "Conflict");
    assert_eq!(cluster.standing(), "AwaitingApproval 2%");
}

#[test]
fn an_impossible_policy_is_refused_with_the_field() {
    let mut cluster = Cluster::new(service("web"));
    let pair = json!({"name": "a", "value": "b"});
    let steps = [
        (json!({"weight": 101}), "steps[1].weight"),
        (json!({"replicas": 0}), "steps[1].replicas"),
        (json!({"replicas": "150%"}), "steps[1].replicas"),
        (json!({"pause": {"seconds": -1}}), "steps[1].pause.seconds"),
        (json!({"pause": {}, "weight": 5}), "steps[1].pause"),
        (json!({"header": pair, "cookie": pair}), "steps[1].cookie"),
        (json!({"header": {"name": "a b", "value": "c"}}), "steps[1].header.name"),
        (json!({"header": {"name": "a", "value": "c\r\n"}}), "steps[1].header.value"),
        (json!({}), "steps[1]"),
    ];
    let wholes = [
        (json!({}), "either canary or blueGreen"),
        (json!({"canary": {"steps": [{"pause": {}}]}}), "spec.canary.steps"),
        (json!({"blueGreen": {"previewService": "web"}}), "spec.service"),
        (json!({"blueGreen": {}, "abortIf": {"prometheus": {"query": "up"}}}), "spec.abortIf.prometheus"),
        (json!({"blueGreen": {}, "abortIf": {"errorPercentAbove": 100}}), "errorPercentAbove"),
    ];
    let steps = steps.map(|(step, field)| (json!({"canary": {"steps": [{"weight": 1}, step]}}), field));
    for (spec, field) in steps.into_iter().chain(wholes) {
        let refusal = cluster.sandbox.apply(policy_manifest(spec)).expect_err(field);
        assert!(refusal.code == 422 && refusal.message.contains(field), "{field}: {}", refusal.message);
    }
}
