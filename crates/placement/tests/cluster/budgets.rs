use muster_model::Resource::{Deployments, PodDisruptionBudgets, Pods};
use serde_json::{Value, json};

use crate::fixture::*;

fn guard(cluster: &mut Cluster, mut spec: Value) {
    spec["selector"] = selector("web");
    cluster.apply(object("policy/v1", "PodDisruptionBudget", "web", spec));
}

/// One replica on `a`, which is cordoned, and one refused eviction.
fn blocked_drain(strategy: &str, budget: Value) -> (Cluster, String) {
    let mut cluster = Cluster::with_nodes("a b");
    let mut web = deployment("web", 1, "0", json!({}));
    web["spec"]["strategy"] = json!({"type": strategy});
    cluster.apply(web);
    guard(&mut cluster, budget);
    let pod = cluster.pods("web")[0].name().to_owned();
    assert_eq!(cluster.evict(&pod).unwrap_err().code, 429);
    cluster.cordon("a", true);
    assert_eq!(cluster.nodes_of("web"), "a", "neither a cordon nor a refusal alone starts a surge");
    assert_eq!(cluster.evict(&pod).unwrap_err().code, 429);
    cluster.settle();
    (cluster, pod)
}

#[test]
fn evictions_that_arrive_together_get_exactly_the_allowance() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..20 {
        let (replicas, percent) = (rng.i64(1..9), rng.i64(0..=100));
        let share = (replicas * percent + 99) / 100;
        let (field, allowed) = if rng.bool() { ("maxUnavailable", share) } else { ("minAvailable", replicas - share) };
        let mut cluster = Cluster::with_nodes("a");
        cluster.apply(deployment("web", replicas, "0", json!({})));
        guard(&mut cluster, json!({field: format!("{percent}%")}));
        assert_eq!(cluster.get(PodDisruptionBudgets, "web")["status"]["disruptionsAllowed"], allowed);
        let evicted = cluster.pods("web").iter().filter(|pod| cluster.evict(pod.name()).is_ok()).count();
        assert_eq!(evicted as i64, allowed, "{field} {percent}% of {replicas}");
    }
}

#[test]
fn a_blocked_drain_gets_a_replacement_first() {
    let (mut cluster, pod) = blocked_drain("RollingUpdate", json!({"minAvailable": 1}));
    cluster.restart();
    assert_eq!(cluster.nodes_of("web"), "a b");
    cluster.evict(&pod).unwrap();
    cluster.settle();
    assert_eq!(cluster.nodes_of("web"), "b");
    assert_eq!(cluster.get(Deployments, "web")["spec"]["replicas"], 1);
}

#[test]
fn a_surge_is_withdrawn_on_uncordon_or_without_a_retry_and_the_first_pod_stays() {
    let (mut cluster, _) = blocked_drain("RollingUpdate", json!({"minAvailable": "100%"}));
    cluster.cordon("a", false);
    assert_eq!(cluster.nodes_of("web"), "a");

    let (mut cluster, _) = blocked_drain("RollingUpdate", json!({"minAvailable": 1}));
    cluster.wait(59);
    assert_eq!(cluster.nodes_of("web"), "a b");
    cluster.wait(1);
    assert_eq!(cluster.nodes_of("web"), "a");
}

#[test]
fn there_is_no_surge_where_two_pods_or_any_eviction_are_unwanted() {
    for (strategy, budget) in
        [("Recreate", json!({"minAvailable": 1})), ("RollingUpdate", json!({"maxUnavailable": 0}))]
    {
        assert_eq!(blocked_drain(strategy, budget).0.nodes_of("web"), "a");
    }
}

#[test]
fn a_status_that_follows_the_changes_is_the_one_that_a_fresh_count_gives() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut cluster = Cluster::with_nodes("a");
    for step in 0..120 {
        let app = rng.choice(["web", "api"]).unwrap();
        match (rng.u8(..5), rng.choice(cluster.pods(app))) {
            (0, _) => {
                let bound = rng.choice(["minAvailable", "maxUnavailable"]).unwrap();
                let spec = json!({"selector": selector(app), bound: 1});
                cluster.apply(object("policy/v1", "PodDisruptionBudget", &bound.to_lowercase(), spec));
            }
            (1, Some(pod)) => cluster.delete(Pods, pod.name()),
            (2, Some(pod)) => cluster.patch(Pods, pod.name(), json!({"metadata": {"labels": {"app": "web"}}})),
            (3, _) => cluster.apply(pod(&format!("{app}-{step}"), rng.choice(["0", "9"]).unwrap(), json!({}))),
            _ => cluster.apply(deployment(app, rng.i64(0..4), "0", json!({}))),
        }
        if step % 6 == 5 {
            let budgets = |cluster: &Cluster| {
                ["minavailable", "maxunavailable"].map(|name| cluster.get(PodDisruptionBudgets, name))
            };
            let followed = budgets(&cluster);
            cluster.restart();
            assert_eq!(followed, budgets(&cluster), "step {step}");
        }
    }
}
