//! Invents the nodes of a cluster that is not live or does not show its own, so that they suit the manifests.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::Quantity;
use muster_model::well_known::{HOSTNAME_LABEL, ZONE_LABEL};
use muster_node::simulated;
use muster_placement::resources::PodResources;
use serde::Deserialize;
use serde_json::Value;

use crate::json::{entries, items, pod_of, text};
use crate::options::{MOST_NODES, Options};
use crate::render::words::{counted, listed};

const USUAL_COUNT: usize = 3;
const PODS_PER_NODE: f64 = 110.0;
const MOST_POOLS: usize = 8;

/// For each label, the values that would do.
type Wish<'a> = BTreeMap<&'a str, Vec<&'a str>>;
type Pool<'a> = BTreeMap<&'a str, &'a str>;

/// `sets` are the old manifests and the new ones.
pub fn invent(sets: [&[&Value]; 2], options: &Options, assumptions: &mut Vec<String>) -> Vec<Value> {
    let specs: Vec<&Value> = sets.concat().into_iter().filter_map(pod_of).map(|pod| &pod["spec"]).collect();
    let cpu = options.node_cpu.unwrap_or(Quantity::from_units(32));
    let memory = options.node_memory.unwrap_or(Quantity::from_bytes(128 << 30));
    let zones = options.zones.map_or(USUAL_COUNT, |zones| zones as usize);
    let occupied: BTreeSet<_> = specs.iter().filter_map(|spec| spec["nodeName"].as_str()).collect();
    let least = USUAL_COUNT.max(occupied.len());
    let enough =
        || sets.map(|set| needed(set, cpu, memory)).into_iter().fold(least, usize::max).next_multiple_of(zones);
    let count = options.nodes.map_or_else(enough, |nodes| nodes as usize).min(MOST_NODES as usize);

    let mut wishes: Vec<Wish> = specs.iter().map(|spec| wish(spec)).collect();
    let mut take = |key| wishes.iter_mut().filter_map(|wish| wish.remove(key)).flatten().collect::<BTreeSet<_>>();
    let zone_names = names(take(ZONE_LABEL), "zone", zones.min(count));
    let hosts = take(HOSTNAME_LABEL);
    let pools = pools(&wishes);
    let node_names = names(hosts, "node", count * pools.len());
    let mut domains = BTreeSet::new();
    specs.iter().for_each(|spec| topology_keys(spec, &mut domains));
    let extras: BTreeSet<_> = specs.iter().flat_map(|spec| resources(spec).limits().into_keys()).collect();

    let pooled = if pools.len() > 1 { format!("{} pools, each of ", pools.len()) } else { String::new() };
    let (nodes, zones) = (counted(count, "empty node"), counted(zone_names.len(), "zone"));
    assumptions
        .push(format!("The cluster has {pooled}{nodes} in {zones}, with {cpu} CPU and {memory} of memory each."));
    let wished: BTreeSet<_> = pools.iter().flat_map(|pool| pool.keys()).chain(&domains).collect();
    let wished: Vec<_> =
        wished.into_iter().filter(|key| !key.starts_with("kubernetes.io/") && **key != ZONE_LABEL).collect();
    if !wished.is_empty() {
        assumptions.push(format!("The nodes have the labels that the manifests ask for: {}.", listed(wished)));
    }

    let node = |(index, name): (usize, &String)| {
        let zone = &zone_names[index % count % zone_names.len()];
        let mut node = simulated::node(name, zone);
        let labels = &mut node["metadata"]["labels"];
        for (key, value) in &pools[index / count] {
            labels[key] = (*value).into();
        }
        for key in &domains {
            if labels[key].is_null() {
                labels[key] = zone.as_str().into();
            }
        }
        for side in ["capacity", "allocatable"] {
            let room = &mut node["status"][side];
            extras.iter().for_each(|name| room[name.as_str()] = "1T".into());
            (room["cpu"], room["memory"]) = (cpu.to_string().into(), memory.to_string().into());
        }
        node
    };
    node_names.iter().enumerate().map(node).collect()
}

fn resources(spec: &Value) -> PodResources {
    PodResources::deserialize(spec).unwrap_or_default()
}

/// How many nodes hold every pod twice: 100 pods of 1 CPU need 200 / 32, which makes 7.
fn needed(manifests: &[&Value], cpu: Quantity, memory: Quantity) -> usize {
    let share = |manifest: &&Value| {
        let resources = resources(&pod_of(manifest)?["spec"]);
        // A limit without a request is the request.
        let mut asked = resources.limits();
        asked.extend(resources.requests());
        let part = |name: &str, of: Quantity| asked.get(name).map_or(0.0, |own| own.nanos() as f64 / of.nanos() as f64);
        let largest = part("cpu", cpu).max(part("memory", memory)).max(1.0 / PODS_PER_NODE);
        // More nodes do not help a pod that fits on none.
        (largest <= 1.0).then(|| manifest["spec"]["replicas"].as_f64().unwrap_or(1.0) / (1.0 / largest).floor())
    };
    let is_own = |manifest: &&&Value| manifest["kind"] != "Pod" || manifest["metadata"]["ownerReferences"].is_null();
    ((2.0 * manifests.iter().filter(is_own).filter_map(share).sum::<f64>()).ceil() as usize).min(MOST_NODES as usize)
}

fn wish(spec: &Value) -> Wish<'_> {
    let mut wish: Wish = entries(&spec["nodeSelector"]).map(|(key, value)| (key.as_str(), vec![text(value)])).collect();
    let term =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"][0];
    for expression in items(&term["matchExpressions"]) {
        let values = match text(&expression["operator"]) {
            "In" => items(&expression["values"]).iter().map(text).collect(),
            "Exists" if ![ZONE_LABEL, HOSTNAME_LABEL].contains(&text(&expression["key"])) => vec!["true"],
            _ => continue,
        };
        wish.entry(text(&expression["key"])).or_insert(values);
    }
    wish.extend(spec["nodeName"].as_str().map(|name| (HOSTNAME_LABEL, vec![name])));
    wish.retain(|_, values| !values.is_empty());
    wish
}

/// Wishes share a pool of nodes unless they want different values for one label.
fn pools<'a>(wishes: &[Wish<'a>]) -> Vec<Pool<'a>> {
    let mut pools = vec![Pool::from([("kubernetes.io/os", "linux")])];
    for wish in wishes {
        let suits = |pool: &Pool| wish.iter().all(|(key, values)| pool.get(key).is_none_or(|own| values.contains(own)));
        let index = pools.iter().position(suits).unwrap_or(pools.len());
        if index == MOST_POOLS {
            continue;
        }
        pools.resize_with(pools.len().max(index + 1), Pool::new);
        for (key, values) in wish {
            pools[index].entry(key).or_insert(values[0]);
        }
    }
    pools
}

fn names(wished: BTreeSet<&str>, stem: &str, count: usize) -> Vec<String> {
    let plain = (1..).map(|number| format!("{stem}-{number}")).filter(|name| !wished.contains(name.as_str()));
    wished.iter().map(|name| name.to_string()).chain(plain).take(count).collect()
}

fn topology_keys<'a>(value: &'a Value, keys: &mut BTreeSet<&'a str>) {
    keys.extend(value["topologyKey"].as_str());
    items(value).iter().chain(entries(value).map(|(_, inner)| inner)).for_each(|inner| topology_keys(inner, keys));
}
