use super::*;

fn slow(start_time: u64) -> Bench {
    Bench::of(Conduct { start_time: secs(start_time), ..Conduct::default() })
}

fn behind_a_service(mut bench: Bench) -> Bench {
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 80, "protocol": "TCP"}]});
    bench.ledger.put(Resource::Services, json!({"metadata": {"namespace": "t", "name": "web"}, "spec": spec}));
    bench
}

#[test]
fn a_quick_pod_costs_one_status_and_then_no_timer() {
    let probed = app(json!({"readinessProbe": probe(10), "livenessProbe": probe(10)}));
    let mut bench = slow(0).start(json!({"containers": [probed]}));
    assert!(bench.is_ready());
    bench.run_to(11.0);
    assert_eq!((bench.status_writes, bench.timers.len()), (1, 0));
    assert_eq!(bench.status()["podIP"], "240.0.0.1");
}

#[test]
fn early_probes_find_readiness_before_the_period_and_never_count() {
    let spec = json!({"containers": [app(json!({"readinessProbe": probe(10)}))]});
    let mut bench = slow(3).start(spec.clone());
    assert!(!bench.run_to(2.9).is_ready() && bench.run_to(3.0).is_ready());
    assert!(bench.times_of("Unhealthy").is_empty());

    let mut bench = Bench { behaviour: Behaviour::KUBERNETES, ..slow(3) }.start(spec);
    assert!(!bench.run_to(9.9).is_ready() && bench.run_to(10.0).is_ready());
}

#[test]
fn a_success_threshold_takes_whole_periods_after_the_initial_delay() {
    let mut readiness = probe(5);
    (readiness["successThreshold"], readiness["initialDelaySeconds"]) = (3.into(), 2.into());
    let mut bench = slow(0).start(json!({"containers": [app(json!({"readinessProbe": readiness}))]}));
    assert!(!bench.run_to(11.9).is_ready() && bench.run_to(12.0).is_ready());
}

#[test]
fn without_a_probe_a_container_waits_for_the_port_of_its_service_but_only_10_s() {
    let spec = json!({"containers": [app(json!({}))]});
    assert!(slow(3).start(spec.clone()).is_ready());
    let mut bench = behind_a_service(slow(3)).start(spec.clone());
    assert!(!bench.run_to(2.9).is_ready() && bench.run_to(3.8).is_ready());
    let mut bench = behind_a_service(slow(60)).start(spec);
    assert!(!bench.run_to(9.9).is_ready() && bench.run_to(10.0).is_ready());
}

#[test]
fn init_containers_take_turns_and_a_sidecar_holds_them_only_until_it_has_started() {
    let sidecar = app(json!({"name": "side", "restartPolicy": "Always", "startupProbe": probe(10)}));
    let inits = [app(json!({"name": "one"})), sidecar, app(json!({"name": "two"}))];
    let mut bench = slow(2).start(json!({"initContainers": inits, "containers": [app(json!({}))]}));
    assert_eq!(bench.run_to(5.0).status()["phase"], "Pending");
    assert_eq!(bench.status()["conditions"][1]["message"], "containers with incomplete status: [two]");
    assert_eq!(bench.run_to(7.0).times_of("Started"), [0, 2000, 4000, 6000]);
    assert!(bench.is_ready());
}

#[test]
fn a_post_start_hook_holds_back_readiness_and_the_next_container() {
    let first = app(json!({"lifecycle": {"postStart": {"sleep": {"seconds": 4}}}}));
    let mut bench = slow(0).start(json!({"containers": [first, app(json!({"name": "second"}))]}));
    assert_eq!(bench.run_to(3.0).app()["state"]["waiting"]["reason"], "ContainerCreating");
    assert_eq!(bench.run_to(4.0).times_of("Started"), [0, 4000]);
    assert!(bench.is_ready());
}

#[test]
fn a_readiness_gate_is_followed_and_its_condition_kept() {
    let mut bench =
        slow(0).start(json!({"containers": [app(json!({}))], "readinessGates": [{"conditionType": "a/b"}]}));
    assert_eq!(bench.run_to(1.0).status()["conditions"][2]["reason"], "ReadinessGatesNotReady");
    bench
        .edit(|pod| pod["status"]["conditions"].as_array_mut().unwrap().push(json!({"type": "a/b", "status": "True"})));
    assert!(bench.is_ready());
    assert_eq!(bench.status()["conditions"][0], json!({"type": "a/b", "status": "True"}));
}

#[test]
fn a_bad_image_backs_off_until_it_is_replaced() {
    let fleet =
        Fleet::scripted(|launch| Conduct { bad_image: launch.container.image == "web:1", ..Conduct::default() });
    let mut bench = Bench::with(fleet).start(json!({"containers": [app(json!({}))]}));
    assert_eq!(bench.run_to(1.0).app()["state"]["waiting"]["reason"], "ErrImagePull");
    assert_eq!(bench.run_to(80.0).app()["state"]["waiting"]["reason"], "ImagePullBackOff");
    assert_eq!(bench.times_of("Pulling"), [0, 10_000, 30_000, 70_000]);
    bench.edit(|pod| pod["spec"]["containers"][0]["image"] = "web:2".into());
    assert!(bench.is_ready());
}

#[test]
fn a_pod_that_does_not_fit_is_rejected_and_a_resize_waits_for_room() {
    let sized = |cpu: &str| json!({"containers": [app(json!({"resources": {"requests": {"cpu": cpu}}}))]});
    let mut bench = slow(0).start(sized("10"));
    bench.add("q", json!({}), sized("20"));
    bench.add("r", json!({}), sized("3"));
    let rejected = bench.run_to(1.0).find("r").unwrap().to_value()["status"].take();
    assert_eq!((&rejected["phase"], &rejected["reason"]), (&json!("Failed"), &json!("OutOfcpu")));

    for (at, cpu, reason) in [(2.0, "40", "Infeasible"), (3.0, "16", "Deferred")] {
        bench.edit(|pod| pod["spec"]["containers"] = sized(cpu)["containers"].take());
        assert_eq!(bench.run_to(at).status()["conditions"][0]["reason"], reason);
    }
    let other = bench.find("q").unwrap();
    bench.ledger.remove(&other);
    let resized = bench.run_to(10.0).app();
    assert_eq!((&resized["resources"]["requests"]["cpu"], &resized["restartCount"]), (&json!("16"), &json!(0)));
    assert_eq!(bench.status()["conditions"][0]["type"], "PodReadyToStartContainers");
}

#[test]
fn an_ephemeral_container_runs_once_and_leaves_readiness_alone() {
    let exit = |name: &str| (name == "debug").then_some((secs(1), 2));
    let fleet = Fleet::scripted(move |launch| Conduct { exit: exit(&launch.container.name), ..Conduct::default() });
    let mut bench = Bench::with(fleet).start(json!({"containers": [app(json!({}))]}));
    bench.edit(|pod| pod["spec"]["ephemeralContainers"] = json!([app(json!({"name": "debug"}))]));
    assert_eq!(bench.run_to(60.0).status()["ephemeralContainerStatuses"][0]["state"]["terminated"]["exitCode"], 2);
    assert!(bench.is_ready() && bench.times_of("Started").len() == 2);
}

#[test]
fn annotations_script_a_container_and_a_misspelt_one_is_reported() {
    let mut bench = Bench::with(Fleet::default());
    let annotations = json!({"muster.dev/simulate-pull-time": "1s", "muster.dev/simulate-run-time": "1m30s",
                             "muster.dev/simulate-exit-code": "3", "muster.dev/simulate-stop-time": "soon"});
    bench.add("p", annotations, json!({"containers": [app(json!({}))], "restartPolicy": "Never"}));
    assert!(bench.run_to(90.9).is_ready());
    assert_eq!(bench.run_to(91.0).app()["state"]["terminated"]["exitCode"], 3);
    assert_eq!(bench.times_of("BadAnnotation").len(), 1);
}
