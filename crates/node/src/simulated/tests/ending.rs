use super::*;

/// When the container got its stop signal and when it was gone, in seconds after a deletion at 0.
fn timeline(mut bench: Bench, grace: i64) -> (u32, u32) {
    let pod = bench.pod();
    bench.delete(grace);
    let signalled = (0..200).find(|at| !bench.run_to((*at).into()).fleet.clone().is_serving(&pod, bench.now)).unwrap();
    let gone = (signalled..200).find(|at| bench.run_to((*at).into()).find("p").is_none()).unwrap();
    (signalled, gone)
}

fn stubborn(drain_time: u64) -> Bench {
    Bench::of(Conduct { drain_time: secs(drain_time), stop_time: secs(1000), ..Conduct::default() })
}

fn sleeping(seconds: u32) -> Value {
    json!({"containers": [app(json!({"lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}}))]})
}

#[test]
fn the_drain_comes_on_top_of_the_grace_period_and_the_hook_does_not() {
    assert_eq!(timeline(stubborn(5).start(sleeping(3)), 30), (5, 32));
    assert_eq!(timeline(stubborn(2).start(sleeping(3)), 30), (3, 30));
    assert_eq!(timeline(stubborn(0).start(sleeping(100)), 30), (30, 32));
    let kubernetes = Bench { behaviour: Behaviour::KUBERNETES, ..stubborn(5) };
    assert_eq!(timeline(kubernetes.start(sleeping(3)), 30), (3, 30));
}

#[test]
fn the_drain_is_bounded_by_15_s_the_grace_period_or_the_annotation() {
    assert_eq!(timeline(stubborn(100).start(sleeping(0)), 30), (15, 45));
    assert_eq!(timeline(stubborn(100).start(sleeping(0)), 6), (6, 12));
    for (seconds, expected) in [("0", (0, 30)), ("60", (60, 90)), ("junk", (15, 45))] {
        let mut bench = stubborn(100).start(sleeping(0));
        bench.edit(|pod| pod["metadata"]["annotations"]["muster.dev/drain-seconds"] = seconds.into());
        assert_eq!(timeline(bench, 30), expected);
    }
}

#[test]
fn a_force_delete_cuts_the_drain_and_the_hook_short() {
    let mut bench = stubborn(100).start(sleeping(50));
    let pod = bench.pod();
    bench.delete(60);
    assert!(bench.run_to(3.0).is_ready());
    let last = bench.pod();
    bench.ledger.remove(&last);
    bench.run_to(4.9);
    assert!(!bench.fleet.is_serving(&pod, bench.now) && bench.fleet.is_running(&pod, bench.now));
    bench.run_to(5.0);
    assert!(bench.fleet.machines.lock().pods.is_empty() && bench.timers.is_empty());
}

#[test]
fn sidecars_stop_after_the_app_in_reverse_order() {
    let sidecar = |name: &str| app(json!({"name": name, "restartPolicy": "Always"}));
    let spec = json!({"initContainers": [sidecar("one"), sidecar("two")], "containers": [app(json!({}))]});
    let mut bench = Bench::of(Conduct { stop_time: secs(3), ..Conduct::default() }).start(spec);
    bench.delete(30);
    let inits = bench.run_to(7.0).status()["initContainerStatuses"].take();
    assert!(inits[0]["state"]["running"].is_object());
    assert_eq!(inits[1]["state"]["terminated"]["finishedAt"], json!(START.plus_seconds(6)));
    assert!(bench.run_to(9.0).find("p").is_none());
}

#[test]
fn the_restart_policy_and_the_exit_code_decide_the_phase() {
    let cases = [
        ("Never", 0, "Succeeded"),
        ("Never", 1, "Failed"),
        ("OnFailure", 0, "Succeeded"),
        ("OnFailure", 1, "Running"),
        ("Always", 0, "Running"),
    ];
    for (policy, code, phase) in cases {
        let bench = Bench::of(Conduct { exit: Some((secs(1), code)), ..Conduct::default() });
        let mut bench = bench.start(json!({"containers": [app(json!({}))], "restartPolicy": policy}));
        assert_eq!(bench.run_to(5.0).status()["phase"], phase, "{policy} {code}");
    }
}

#[test]
fn a_deadline_takes_the_pod_out_of_service_and_then_fails_it() {
    let spec = json!({"containers": [app(json!({}))], "activeDeadlineSeconds": 5});
    let mut bench = Bench::of(Conduct { stop_time: secs(2), ..Conduct::default() }).start(spec);
    assert!(!bench.run_to(5.0).is_ready());
    assert_eq!(bench.status()["phase"], "Running");
    let status = bench.run_to(7.0).status();
    assert_eq!((&status["phase"], &status["reason"]), (&json!("Failed"), &json!("DeadlineExceeded")));
    bench.restart();
    assert_eq!(bench.run_to(20.0).status(), status);
}

#[test]
fn a_pod_is_deleted_at_once_while_it_pulls_and_not_while_its_node_is_silent() {
    let mut bench = Bench::of(Conduct { pull_time: secs(60), ..Conduct::default() }).start(sleeping(5));
    bench.fleet.set_silent("n", true);
    bench.delete(30);
    assert!(bench.run_to(15.0).find("p").is_some());
    bench.fleet.set_silent("n", false);
    assert!(bench.run_to(20.0).find("p").is_none() && bench.times_of("Started").is_empty());
}
