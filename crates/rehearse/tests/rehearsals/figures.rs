use serde_json::{Value, json};

use crate::fixture::{Change, change, codes, deployment, object};

fn pick(report: &Value, fields: &str) -> Value {
    fields.split(' ').map(|field| report["workloads"][0][field].clone()).collect()
}

#[test]
fn a_rollout_reaches_the_bounds_of_its_budget_and_stays_within_them() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..12 {
        let (replicas, surge) = (rng.i64(4..9), rng.i64(0..3));
        let unavailable = rng.i64(i64::from(surge == 0)..3);
        let strategy = format!("strategy: {{rollingUpdate: {{maxSurge: {surge}, maxUnavailable: {unavailable}}}}}");
        let report = deployment(replicas).spec(&strategy).report(&format!("--startup={}", rng.u8(..2)));
        assert_eq!(
            pick(&report, "outcome minAvailable maxPods"),
            json!(["complete", replicas - unavailable, replicas + surge]),
            "{strategy}"
        );
    }
}

#[test]
fn times_and_peaks_follow_from_the_phases() {
    let web = deployment(2).container("resources: {requests: {cpu: 500m, memory: 1Mi}}");
    let report = web.report("--mount=1s --pull=2s --startup=7s --shutdown=15s");
    assert_eq!(
        pick(&report, "seconds overlapSeconds peakCpuMillis peakMemoryBytes"),
        json!([20.0, 10.0, 2000, 4 << 20])
    );
    let report = web.spec("strategy: {type: Recreate}").report("--startup=7s --shutdown=15s");
    assert_eq!(pick(&report, "seconds outageSeconds overlapSeconds"), json!([22.0, 22.0, 0.0]));
}

#[test]
fn without_a_probe_kubernetes_stops_the_old_pods_before_the_new_serve_and_muster_does_not() {
    let service = object("v1", "Service", "spec: {selector: {app: web}, ports: [{port: 80}]}");
    let web = deployment(3).container("readinessProbe: null").beside(service);
    assert_eq!(pick(&web.report("--startup=8s"), "minAvailable minServing outageSeconds"), json!([3, 0, 8.0]));
    assert_eq!(
        pick(&web.report("--startup=8s --as=muster"), "minAvailable minServing outageSeconds"),
        json!([3, 3, 0.0])
    );
}

#[test]
fn every_kind_is_played_with_what_it_names_invented() {
    let claims = "{replicas: 3, volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}";
    let pod = "{serviceAccountName: db, priorityClassName: high, nodeSelector: {disk: ssd}, readinessGates: [{conditionType: a.example/b}]}";
    for (change, figures) in
        [(change("StatefulSet").spec(claims).pod(pod), json!([15.0, 2, 3])), (change("DaemonSet"), json!([20.0, 3, 4]))]
    {
        assert_eq!(pick(&change.report("--startup=5s --nodes=4"), "seconds minAvailable maxPods"), figures);
    }
    let scaled = change("ReplicaSet").attempt("replicas: 3", "--startup=5s").unwrap();
    assert_eq!((scaled.seconds, codes(&scaled).as_str()), (Some(5.0), "not-rolled-out"));
}

#[test]
fn recovery_is_timed_after_an_undo_a_rollback_and_a_fault() {
    let web = deployment(3).spec("strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}");
    let undone = web.report("--startup=5s --fault=bad-image --then=undo");
    assert_eq!((&undone["outcome"], &undone["seconds"]), (&json!("stuck"), &json!(601.0)));
    assert_eq!(undone["recovery"], json!({"after": "undo", "seconds": 5.0}));
    let guarded = web.annotated("muster.dev/rollback: auto").report("--startup=5s --fault=bad-image --as=muster");
    assert_eq!((&guarded["outcome"], &guarded["recovery"]["after"]), (&json!("stuck"), &json!("rollback")));

    let mut steady = deployment(6);
    steady.keeps_image = true;
    let lost = steady.report("--startup=5s --fault=zone-loss");
    assert_eq!(pick(&lost, "outcome minServing"), json!(["complete", 4]));
    assert!(
        (345.0..=370.0).contains(&lost["recovery"]["seconds"].as_f64().unwrap()),
        "50 s of silence, and 300 s of toleration"
    );
    let budget = object("policy/v1", "PodDisruptionBudget", "spec: {selector: {}, maxUnavailable: 1}");
    assert_eq!(pick(&steady.report("--startup=5s --fault=drain"), "minAvailable"), json!([4]));
    assert_eq!(pick(&steady.beside(budget).report("--startup=5s --fault=drain"), "minAvailable"), json!([5]));
}

#[test]
fn only_kubernetes_evicts_from_a_lost_zone_that_is_most_of_the_cluster() {
    let mut steady = deployment(5);
    steady.keeps_image = true;
    steady.old.extend(["a1", "a2", "a3", "b1", "b2"].map(|name| {
        let labels = format!("{{kubernetes.io/hostname: {name}, topology.kubernetes.io/zone: {}}}", &name[..1]);
        let status = "{allocatable: {cpu: 4, memory: 8Gi, pods: 110}}";
        object("v1", "Node", &format!("{{metadata: {{name: {name}, labels: {labels}}}, status: {status}}}"))
    }));
    let outcome = |platform| steady.report(&format!("--fault=zone-loss --as={platform}"))["outcome"].clone();
    assert_eq!([outcome("kubernetes"), outcome("muster")], ["complete", "stuck"]);
}

#[test]
fn the_load_drives_an_autoscaler() {
    let spec = "spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 20, targetCPUUtilizationPercentage: 50}";
    let web = change("Deployment").container("resources: {requests: {cpu: 1}}").beside(object(
        "autoscaling/v1",
        "HorizontalPodAutoscaler",
        spec,
    ));
    assert_eq!(pick(&web.report("--qps=800 --pod-qps=200"), "replicas"), json!([8]));
}

#[test]
fn a_malformed_manifest_is_bad_input_and_a_forbidden_change_is_refused() {
    let why = deployment(1).attempt("replicas: -1", "").unwrap_err().to_string();
    assert!(why.starts_with("new.yaml:1: ") && why.contains("spec.replicas"), "{why}");
    assert!(
        deployment(1).attempt("replicas: 2000000000", "").unwrap_err().to_string().contains("more than 150000 pods")
    );
    let relabelled = "{selector: {matchLabels: {app: other}}, template: {metadata: {labels: {app: other}}}}";
    let report = deployment(1).attempt(relabelled, "").unwrap();
    assert_eq!((json!(report.outcome), codes(&report).as_str()), (json!("refused"), "refused"));
    assert!(deployment(1).attempt("strategy: {type: Recreate}", "").unwrap().passes());
}

#[test]
fn requirements_decide_whether_it_passes() {
    let passes = |conditions: &str| {
        deployment(4).attempt("{}", &format!("--startup=10s --require={conditions}")).unwrap().passes()
    };
    assert!(passes("available>=3,available>=75%,pods<=5,seconds<1m,outage=0,findings==0,cpu<1"));
    assert_eq!(["available>3", "serving>=76%", "seconds<=19s", "overlap=0"].map(passes), [false; 4]);
}

#[test]
fn a_canary_release_is_played_through_its_pauses() {
    let steps =
        "spec: {deployment: web, service: web, canary: {steps: [{weight: 25}, {pause: {}}, {pause: {seconds: 3600}}]},
        abortIf: {errorPercentAbove: 1, prometheus: {query: up, below: 1}, jobFails: {template: {}}}}";
    let service = object("v1", "Service", "spec: {selector: {app: web}, ports: [{port: 80}]}");
    let web = deployment(4).beside(service).beside(object("muster.dev/v1alpha1", "RolloutPolicy", steps));
    let report = web.report("--startup=5s --as=muster");
    assert!(
        report["outcome"] == "complete" && (3605.0..3700.0).contains(&report["seconds"].as_f64().unwrap()),
        "{report}"
    );
    assert_eq!(web.report("")["passedOver"], json!(["rolloutpolicy/web"]));
}

#[test]
fn an_outage_misses_its_bound_when_it_takes_no_time_and_when_it_never_ends() {
    let failure = |web: Change, flags| web.attempt("{}", flags).unwrap().requirements.remove(0).failure.unwrap();
    assert_eq!(
        failure(deployment(2).spec("strategy: {type: Recreate}"), "--require=outage=0"),
        "deployment/web has one for as long as a pod takes to start"
    );
    assert_eq!(
        failure(deployment(2).container("readinessProbe: null"), "--fault=never-ready --require=outage<24h"),
        "deployment/web has one until someone steps in"
    );
}
