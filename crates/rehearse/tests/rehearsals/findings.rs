use serde_json::{Value, json};

use crate::fixture::{Change, change, codes, deployment, object};

const PRE_STOP: &str = "lifecycle: {preStop: {exec: {command: [sh, -c, 'sleep 20; nginx -s quit']}}}";

fn service(app: &str, port: &str) -> Value {
    object("v1", "Service", &format!("spec: {{selector: {{app: {app}}}, ports: [{{port: 80, {port}}}]}}"))
}

fn budget(bound: &str) -> Value {
    object("policy/v1", "PodDisruptionBudget", &format!("spec: {{selector: {{matchLabels: {{app: web}}}}, {bound}}}"))
}

fn rule(kind: &str, key: &str) -> String {
    let term = format!("{{labelSelector: {{matchLabels: {{app: web}}}}, topologyKey: {key}}}");
    format!("affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}")
}

fn check(cases: impl IntoIterator<Item = (Change, &'static str, &'static str)>) {
    let (found, expected): (Vec<_>, Vec<_>) =
        cases.into_iter().map(|(change, flags, expected)| (change.codes(flags), expected)).unzip();
    assert_eq!(found, expected);
}

#[test]
fn a_sound_manifest_gets_none() {
    let sound = || {
        deployment(3)
            .container(PRE_STOP)
            .beside(service("web", "appProtocol: http"))
            .beside(budget("maxUnavailable: 1"))
    };
    check([
        (sound(), "--startup=20s --shutdown=5s --qps=500 --pod-qps=200", ""),
        (sound(), "--as=muster --fault=drain", ""),
    ]);
}

#[test]
fn what_stops_a_rollout_is_named() {
    let quota = |hard: &str| object("v1", "ResourceQuota", &format!("spec: {{hard: {{{hard}}}}}"));
    let set = || change("StatefulSet").spec("replicas: 2");
    check([
        (deployment(3).pod(&rule("podAntiAffinity", "kubernetes.io/hostname")), "", "surge-unschedulable"),
        (set().container("resources: {requests: {cpu: 8}}"), "--node-cpu=4", "unschedulable"),
        (deployment(2).beside(quota("pods: 2")), "", "quota-exceeded"),
        (deployment(2).beside(quota("limits.cpu: 2")), "", "pods-refused"),
        (deployment(2).spec("progressDeadlineSeconds: 20"), "--startup=30s", "progress-deadline"),
        (set(), "--fault=never-ready --then=undo", "pods-not-ready undo-stuck"),
        (set(), "--fault=never-ready --then=undo --as=muster", "pods-not-ready"),
        (set().spec("replicas: 3"), "--fault=node-loss", "pod-not-replaced"),
        (deployment(2).annotated("muster.dev/rollback: auto"), "--fault=bad-image --as=muster", "rolled-back"),
    ]);
    assert_eq!(codes(&deployment(2).attempt("paused: true", "").unwrap()), "paused");
}

#[test]
fn what_loses_requests_is_named() {
    let mut stray = deployment(2);
    stray.new.push(service("wbe", "name: a"));
    check([
        (change("StatefulSet"), "", "outage"),
        (deployment(4), "--qps=700 --pod-qps=200", "overload"),
        (deployment(2).container("readinessProbe: null"), "--fault=never-ready", "outage no-readiness-probe"),
        (deployment(2).beside(service("web", "name: a")), "", "no-prestop"),
        (deployment(2).beside(service("web", "name: a")), "--as=muster", "no-app-protocol"),
        (deployment(2).container(PRE_STOP), "--shutdown=11s", "grace-too-short"),
        (
            deployment(2).container("livenessProbe: {tcpSocket: {port: 80}}"),
            "--startup=40s",
            "pods-not-ready liveness-before-startup",
        ),
        (deployment(2).beside(service("web", "name: https")), "--as=muster", ""),
        (stray, "", "service-matches-nothing"),
    ]);
}

#[test]
fn risks_of_placement_are_named() {
    let spread = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: wbe}}}]";
    check([
        (deployment(2).beside(budget("minAvailable: 2")), "", "drain-blocked"),
        (deployment(2).beside(budget("minAvailable: 2")), "--as=muster", ""),
        (deployment(2).beside(budget("maxUnavailable: 0")), "--as=muster --fault=drain --startup=5s", "drain-blocked"),
        (deployment(2).pod(&rule("podAffinity", "kubernetes.io/hostname")), "", "single-node"),
        (deployment(2).pod("nodeSelector: {topology.kubernetes.io/zone: east}"), "--nodes=6", "single-zone"),
        (deployment(3).pod(spread), "", "spread-matches-nothing"),
        (deployment(3).pod(&spread.replace("matchLabels: {app: wbe}", "")), "", "spread-matches-nothing"),
    ]);
}

#[test]
fn risks_to_data_and_history_are_named() {
    let writer = |replicas| {
        deployment(replicas)
            .pod("volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]")
            .container("volumeMounts: [{name: data, mountPath: /data}]")
    };
    let configured = |keeps_image| {
        let settings = |value| object("v1", "ConfigMap", &format!("data: {{colour: {value}}}"));
        let mut web = deployment(2).container("envFrom: [{configMapRef: {name: web}}]").beside(settings("red"));
        (web.new, web.keeps_image) = (vec![settings("blue")], keeps_image);
        web
    };
    let target = "spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 5}";
    check([
        (writer(1), "", "shared-volume"),
        (writer(2), "", "shared-volume"),
        (writer(2).container("volumeMounts: [{name: data, mountPath: /data, readOnly: true}]"), "", ""),
        (configured(true), "", "config-not-reloaded"),
        (configured(false), "", "config-not-restored"),
        (configured(true).annotated("muster.dev/config: versioned"), "--as=muster", ""),
        (deployment(2).spec("revisionHistoryLimit: 0"), "", "no-history"),
        (
            deployment(2).beside(object("autoscaling/v2", "HorizontalPodAutoscaler", target)),
            "",
            "replicas-with-autoscaler",
        ),
    ]);
}

#[test]
fn a_stuck_rollout_is_blamed_on_its_cause_alone() {
    let quota = object("v1", "ResourceQuota", "spec: {hard: {pods: 4}}");
    let report = deployment(4).beside(quota).attempt("{}", "--fault=never-ready").unwrap();
    let errors =
        Vec::from_iter(report.findings.iter().filter(|own| json!(own.severity) == "error").map(|own| own.code));
    assert_eq!(errors, ["pods-not-ready"], "the quota only holds back the surge");
    let liveness = "livenessProbe: {tcpSocket: {port: 80}}";
    let lonely = deployment(1).container(liveness).pod(&rule("podAffinity", "kubernetes.io/hostname"));
    check([
        (lonely, "--startup=40s", "pods-not-ready liveness-before-startup"),
        (deployment(2).beside(budget("minAvailable: 2")), "--fault=bad-image", "pods-not-ready drain-blocked"),
    ]);
}

#[test]
fn a_budget_is_judged_as_a_drain_would_meet_it() {
    let second =
        object("policy/v1", "PodDisruptionBudget", "{metadata: {name: all}, spec: {selector: {}, maxUnavailable: 1}}");
    let claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let tied = deployment(1).pod("volumes: [{name: data, persistentVolumeClaim: {claimName: web}}]").beside(object(
        "v1",
        "PersistentVolumeClaim",
        claim,
    ));
    check([
        (change("DaemonSet").beside(budget("minAvailable: 3")), "", ""),
        (change("ReplicaSet").beside(budget("minAvailable: 1")), "--as=muster", "not-rolled-out"),
        (tied.beside(budget("minAvailable: 1")), "--as=muster", "drain-blocked"),
        (deployment(2).beside(budget("maxUnavailable: 1")).beside(second), "", "drain-blocked"),
    ]);
}

#[test]
fn a_fix_suits_the_workload() {
    let fix = |change: Change, spec: &str, flags: &str| change.attempt(spec, flags).unwrap().findings.remove(0).fix;
    let huge = "template: {spec: {containers: [{name: app, resources: {requests: {cpu: 99}}}]}}";
    let apart = deployment(3).pod(&rule("podAntiAffinity", "kubernetes.io/hostname"));
    let target = "spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 1}";
    let scaled = change("Deployment").beside(object("autoscaling/v2", "HorizontalPodAutoscaler", target));
    for (fix, start) in [
        (fix(apart, "{}", ""), "Set maxSurge: 0"),
        (fix(deployment(3), huge, ""), "Add a node"),
        (fix(change("DaemonSet"), "{}", "--fault=bad-image --as=muster"), "Nothing rolls it back"),
        (fix(change("DaemonSet"), "{}", "--qps=9 --pod-qps=1"), "Run it on at least 9 nodes"),
        (fix(deployment(3), "{}", "--fault=zone-loss --zones=1"), "Spread the nodes over three zones"),
        (fix(change("StatefulSet").spec("replicas: 3"), "{}", "--fault=node-loss"), "Once sure that the node is off"),
        (deployment(2).install("--fault=bad-image --qps=1 --pod-qps=1").findings.remove(1).fix, "Mend what keeps"),
        (fix(scaled, "{}", "--qps=9 --pod-qps=1"), "Have autoscaler web keep at least 9"),
    ] {
        assert!(fix.starts_with(start), "{fix}");
    }
}

#[test]
fn a_first_install_cannot_be_undone() {
    let report = deployment(2).attempt("{}", "--then=undo").unwrap();
    assert!(report.passes());
    let report = deployment(2).install("--then=undo");
    assert_eq!((report.passes(), codes(&report).as_str()), (false, "no-history"));
}
