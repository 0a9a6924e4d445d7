use super::*;

fn crashing(after: u64) -> Bench {
    Bench::of(Conduct { exit: Some((secs(after), 1)), ..Conduct::default() })
        .start(json!({"containers": [app(json!({}))]}))
}

#[test]
fn crashes_back_off_up_to_five_minutes_and_a_long_run_is_forgiven() {
    let mut bench = crashing(0);
    let starts = [0, 0, 10, 30, 70, 150, 310, 610, 910].map(|seconds| seconds * 1000);
    assert_eq!(bench.run_to(1000.0).times_of("Started"), starts);
    assert_eq!(bench.app()["state"]["waiting"]["reason"], "CrashLoopBackOff");
    assert_eq!(bench.app()["restartCount"], 8);
    assert_eq!(crashing(600).run_to(1900.0).times_of("Started"), [0, 600_000, 1_200_000, 1_800_000]);
}

#[test]
fn back_off_goes_on_across_a_restart_of_muster() {
    let mut bench = crashing(0);
    bench.run_to(35.0).restart();
    assert_eq!(bench.run_to(100.0).times_of("Started"), [0, 0, 10_000, 30_000, 70_000]);
}

#[test]
fn a_failed_liveness_probe_restarts_even_a_container_that_then_exits_cleanly() {
    let spec = json!({"containers": [app(json!({"livenessProbe": probe(10)}))], "restartPolicy": "OnFailure"});
    let mut bench = Bench::of(Conduct { hangs_after: Some(secs(25)), ..Conduct::default() }).start(spec);
    assert_eq!(bench.run_to(50.0).times_of("Unhealthy"), [25_000, 35_000, 45_000]);
    assert_eq!(bench.app()["restartCount"], 1);
}

#[test]
fn a_new_image_or_a_resize_that_asks_for_it_restarts_the_container_in_place() {
    let policy = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let mut bench = Bench::of(Conduct::default()).start(json!({"containers": [app(json!({"resizePolicy": policy}))]}));
    bench.edit(|pod| pod["spec"]["containers"][0]["image"] = "web:2".into());
    assert_eq!(
        (bench.run_to(1.0).app()["image"].take(), bench.app()["restartCount"].take()),
        (json!("web:2"), json!(1))
    );
    bench.edit(|pod| pod["spec"]["containers"][0]["resources"] = json!({"limits": {"memory": "1Gi"}}));
    assert_eq!(bench.run_to(2.0).app()["restartCount"], 2);
    assert_eq!(bench.status()["podIP"], "240.0.0.1");
}

#[test]
fn a_fleet_without_memory_carries_on_from_the_stored_status() {
    let mut bench = Bench::of(Conduct::default()).start(json!({"containers": [app(json!({}))]}));
    bench.fleet = Fleet::default();
    bench.run_to(5.0).restart();
    bench.add("q", json!({}), json!({"containers": [app(json!({}))]}));
    assert_eq!(bench.run_to(60.0).status_writes, 2);
    assert_eq!(Health::of(&bench.find("q").unwrap()).ip, "240.0.0.2");
}

#[test]
fn a_restart_of_muster_at_any_moment_changes_nothing_about_the_pod() {
    let history = |restarts: &[f64]| {
        let inits = [app(json!({"name": "init"})), app(json!({"name": "side", "restartPolicy": "Always"}))];
        let spec = json!({"initContainers": inits, "containers": [app(json!({"readinessProbe": probe(3)}))]});
        let mut bench = Bench::of(Conduct { start_time: secs(2), ..Conduct::default() }).start(spec);
        restarts.iter().for_each(|at| bench.run_to(*at).restart());
        let status = bench.run_to(30.0).status();
        (bench.times_of("Started"), status["conditions"][2].clone(), status["containerStatuses"].clone())
    };
    let undisturbed = history(&[]);
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..100 {
        let mut restarts: Vec<f64> = (0..3).map(|_| f64::from(rng.u32(..80)) / 10.0).collect();
        restarts.sort_by(f64::total_cmp);
        assert_eq!(history(&restarts), undisturbed, "{restarts:?}");
    }
}

#[test]
fn after_a_reboot_init_containers_run_again_first_even_if_muster_restarts_meanwhile() {
    let spec = json!({"initContainers": [app(json!({"name": "init"}))], "containers": [app(json!({}))]});
    let mut bench = Bench::of(Conduct { start_time: secs(2), ..Conduct::default() }).start(spec);
    bench.run_to(10.0).fleet.machines.lock().pods.values_mut().for_each(|pod| pod.lose_everything());
    bench.restart();
    assert!(!bench.is_ready());
    bench.run_to(11.0).restart();
    assert_eq!(bench.run_to(20.0).times_of("Started"), [0, 2000, 10_000, 12_000]);
    assert_eq!(bench.app()["lastState"]["terminated"]["reason"], "ContainerStatusUnknown");
}
