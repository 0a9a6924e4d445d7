//! One daemon a node, within the budgets of a rolling update.

use std::collections::BTreeMap;

use muster_model::{Change, Object, Ref, Resource};

use super::{Moment, ensure, started, stopped};
use crate::{Verdict, seen};

fn node_of(pod: &Object) -> String {
    let tie = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
    match pod.node.as_str() {
        "" => pod.to_value().pointer(tie).and_then(|name| name.as_str()).unwrap_or_default().into(),
        node => node.into(),
    }
}

pub fn check(change: &Change, moment: &Moment) -> Verdict {
    let pod = started(change).or(stopped(change)).filter(|_| moment.actor == "daemonset-controller");
    let Some((pod, set)) = pod.and_then(|pod| Some((pod, seen::owner(pod, moment.state)?))) else { return Ok(()) };
    let mut by_node: BTreeMap<String, Vec<&Ref>> =
        moment.state.all(Resource::Nodes).map(|node| (node.name().into(), Vec::new())).collect();
    for own in seen::pods_of(set, moment.state).into_iter().filter(|own| !seen::has_ended(own)) {
        by_node.entry(node_of(own)).and_modify(|pods| pods.push(own));
    }
    let Some(beside) = by_node.get(&node_of(pod)) else { return Ok(()) };
    let rolling = &seen::spec(set).update_strategy.rolling_update;
    let limit = |amount| seen::share(amount, by_node.len() as i64).ceil() as usize;
    let (surge, unavailable) = (limit(&rolling.max_surge), limit(&rolling.max_unavailable));
    let is_available = |pod: &&Ref| seen::is_available(pod, set, moment.now);
    let active = |pods: &[&Ref]| pods.iter().filter(|pod| seen::is_active(pod)).count();

    if started(change).is_some() {
        let alone = if surge == 0 { beside.len() == 1 } else { active(beside) <= 2 };
        ensure!(alone, "{} joins other pods on its node", pod.key);
        let doubled = by_node.values().filter(|pods| active(pods) == 2 && pods.iter().any(is_available)).count();
        ensure!(!beside.iter().any(is_available) || doubled <= surge, "{} surges on {doubled} nodes", set.key);
    } else if is_available(&pod) && active(beside) == 0 && moment.takes_new_pods(&pod.node) {
        let up = |(node, pods): &(&String, &Vec<&Ref>)| pods.iter().any(is_available) || !moment.takes_new_pods(node);
        let down = by_node.iter().filter(|post| !up(post)).count();
        ensure!(down <= unavailable, "stopping {} leaves {down} nodes without the daemon", pod.key);
    }
    Ok(())
}

impl Moment<'_> {
    fn takes_new_pods(&self, node: &str) -> bool {
        let taints = self.state.find(Resource::Nodes, "", node).map(|node| node.to_value()["spec"]["taints"].take());
        let mut taints = taints.iter().filter_map(|taints| taints.as_array()).flatten();
        taints.all(|taint| taint["key"] == "node.kubernetes.io/unschedulable" || taint["effect"] == "NoExecute")
    }
}
