use muster_model::Behaviour;
use serde_json::{Value, json};

use crate::fixture::*;

fn guarded(kind: &str) -> Value {
    annotated(manifest(kind, json!({"replicas": 2, "revisionHistoryLimit": 0})), "rollback", "auto")
}

fn report_waiting(cluster: &mut Cluster, reason: &str, message: &str, restarts: u32) {
    let pod = cluster.active().into_iter().find(|pod| image(pod) == "bad").unwrap();
    let state = json!({"waiting": {"reason": reason, "message": message}});
    let container = json!({"name": "app", "image": "bad", "restartCount": restarts, "state": state});
    cluster.report(&pod, json!({"phase": "Running", "containerStatuses": [container]}));
}

#[test]
fn returns_to_the_last_good_revision_at_the_deadline_and_only_once() {
    for kind in ["Deployment", "StatefulSet"] {
        let mut cluster = Cluster::running(guarded(kind));
        ["v2", "bad"].into_iter().for_each(|image| cluster.roll(image));
        cluster.restart();
        cluster.wait(600);
        assert_eq!(image(&cluster.get()), "bad");
        cluster.wait(1);
        cluster.run_pods();
        assert_eq!(cluster.pods(), "v2 v2", "{kind}");

        cluster.active().iter().for_each(|pod| cluster.set_ready(pod, false));
        cluster.wait(2000);
        assert_eq!((image(&cluster.get()).as_str(), cluster.events("RolledBack").len()), ("v2", 1));
    }
}

#[test]
fn gives_up_early_only_on_what_is_hopeless() {
    let cases = [
        ("ErrImagePull", "connection refused", 0, None),
        ("ErrImagePull", "MANIFEST_UNKNOWN", 0, Some("there is no image bad (ErrImagePull)")),
        ("CrashLoopBackOff", "", 2, None),
        ("CrashLoopBackOff", "", 3, Some("container app keeps crashing (3 restarts)")),
    ];
    for kind in ["Deployment", "StatefulSet"] {
        for (reason, message, restarts, cause) in cases {
            let mut cluster = Cluster::running(guarded(kind));
            cluster.roll("bad");
            report_waiting(&mut cluster, reason, message, restarts);
            assert_eq!(cluster.events("RolledBack").first().and_then(|event| event.rsplit(": ").next()), cause);
        }
    }
}

#[test]
fn needs_a_revision_that_worked_and_the_switch() {
    let mut never_good = Cluster::new(guarded("Deployment"));
    let mut switched_off = Cluster::behaving(Behaviour::KUBERNETES, guarded("Deployment"));
    switched_off.run_pods();
    for cluster in [&mut never_good, &mut switched_off] {
        cluster.set_image("bad");
        cluster.wait(700);
        assert_eq!(image(&cluster.get()), "bad");
    }
}

#[test]
fn may_be_asked_for_together_with_the_bad_template() {
    for kind in ["Deployment", "StatefulSet"] {
        let mut cluster = Cluster::running(manifest(kind, json!({"replicas": 2})));
        let mut both = guarded(kind);
        both["spec"]["template"] = template("bad");
        cluster.apply(both);
        cluster.run_pods();
        cluster.wait(601);
        assert_eq!(image(&cluster.get()), "v1");
    }
}
