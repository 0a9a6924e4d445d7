use std::collections::BTreeMap;

use muster_engine::Sandbox;
use muster_model::{Resource, Write};
use muster_services::{BALANCER_LABEL, ServiceIndex};
use serde_json::{Value, json};

use crate::{all, delete, pod, sandbox, service};

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Each endpoint as `address:port` and the conditions that hold.
fn published(cluster: &mut Sandbox) -> Vec<String> {
    let mut lines = Vec::new();
    for slice in all(cluster, Resource::EndpointSlices) {
        assert!(list(&slice["endpoints"]).count() <= 100);
        for endpoint in list(&slice["endpoints"]) {
            let holding =
                ["ready", "serving", "terminating"].into_iter().filter(|name| endpoint["conditions"][name] == true);
            let address = endpoint["addresses"][0].as_str().unwrap();
            lines.push(format!("{address}:{} {}", slice["ports"][0]["port"], holding.collect::<Vec<_>>().join(",")));
        }
    }
    lines.sort();
    lines
}

#[test]
fn endpoints_have_each_pods_own_port_and_conditions() {
    let mut cluster = sandbox();
    let ports = json!([{"port": 80, "targetPort": "http"}]);
    let web = service(&mut cluster, "web", json!({"ports": ports}));
    assert_eq!(all(&mut cluster, Resource::EndpointSlices).len(), 1);
    let first = pod(&mut cluster, 1, "web", 8080, true);
    pod(&mut cluster, 2, "web", 9090, false);
    let leaving = pod(&mut cluster, 3, "web", 8080, true);
    pod(&mut cluster, 4, "other", 8080, true);
    delete(&mut cluster, &leaving, 30);
    let expected = ["10.244.1.1:8080 ready,serving", "10.244.1.2:9090 ", "10.244.1.3:8080 serving,terminating"];
    assert_eq!(published(&mut cluster), expected);
    let subsets = &all(&mut cluster, Resource::Endpoints)[0]["subsets"];
    assert_eq!(list(&subsets[0]["addresses"]).map(|own| &own["hostname"]).collect::<Vec<_>>(), ["p1"]);
    assert_eq!(subsets[1]["notReadyAddresses"][0]["ip"], "10.244.1.2");
    let targets = ServiceIndex::new(cluster.state()).target_ports(&first);
    assert_eq!(
        targets.iter().map(|own| (own.port, own.container.as_deref())).collect::<Vec<_>>(),
        [(8080, Some("app"))]
    );

    service(&mut cluster, "web", json!({"ports": ports, "publishNotReadyAddresses": true}));
    assert!(published(&mut cluster).iter().all(|line| line.contains("ready")));
    delete(&mut cluster, &web, 0);
    assert_eq!((all(&mut cluster, Resource::EndpointSlices), all(&mut cluster, Resource::Endpoints)), (vec![], vec![]));
}

#[test]
fn a_large_service_follows_its_pods_one_slice_at_a_time() {
    let (mut cluster, mut rng) = (sandbox(), fastrand::Rng::with_seed(5));
    service(&mut cluster, "web", json!({}));
    let mut pods: BTreeMap<u8, _> =
        (1..=210).map(|number| (number, pod(&mut cluster, number, "web", 80, true))).collect();
    assert_eq!(all(&mut cluster, Resource::EndpointSlices).len(), 3);
    for _ in 0..12 {
        cluster.take_changes();
        let number = rng.u8(190..230);
        match pods.remove(&number) {
            Some(pod) => delete(&mut cluster, &pod, 0),
            None => _ = pods.insert(number, pod(&mut cluster, number, "web", 80, true)),
        }
        let mut expected: Vec<_> = pods.keys().map(|number| format!("10.244.1.{number}:80 ready,serving")).collect();
        expected.sort();
        assert_eq!(published(&mut cluster), expected);
        let changes = cluster.take_changes();
        assert_eq!(changes.iter().filter(|change| *change.resource() == Resource::EndpointSlices).count(), 1);
    }
    cluster.restart(muster_services::controllers());
    cluster.run_for(2);
    assert_eq!(cluster.take_changes().len(), 0);
}

#[test]
fn a_users_endpoints_are_mirrored_while_the_service_has_no_selector() {
    let mut cluster = sandbox();
    let subset = json!({"addresses": [{"ip": "192.0.2.1"}], "notReadyAddresses": [{"ip": "192.0.2.2"}], "ports": [{"port": 81}]});
    cluster
        .apply(json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "web"}, "subsets": [subset]}))
        .unwrap();
    assert_eq!(all(&mut cluster, Resource::EndpointSlices).len(), 0);
    service(&mut cluster, "web", json!({"selector": null}));
    assert_eq!(published(&mut cluster), ["192.0.2.1:81 ready", "192.0.2.2:81 "]);
    pod(&mut cluster, 1, "web", 80, true);
    service(&mut cluster, "web", json!({}));
    assert_eq!(published(&mut cluster), ["10.244.1.1:80 ready,serving"]);
}

#[test]
fn of_two_load_balancers_on_one_port_the_second_waits() {
    let mut cluster = sandbox();
    for (name, labels, address) in
        [("real", json!({BALANCER_LABEL: "true"}), "192.0.2.1"), ("other", json!({}), "192.0.2.2")]
    {
        let object =
            cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}));
        let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
        cluster.perform(Write::status(&object.unwrap(), status)).unwrap();
    }
    let addresses = |cluster: &mut Sandbox| {
        let of = |service: &Value| {
            list(&service["status"]["loadBalancer"]["ingress"]).filter_map(|own| own["ip"].as_str()).collect()
        };
        all(cluster, Resource::Services).iter().map(of).collect::<Vec<String>>()
    };
    let first = service(&mut cluster, "z", json!({"type": "LoadBalancer"}));
    cluster.settle();
    service(&mut cluster, "a", json!({"type": "LoadBalancer"}));
    service(
        &mut cluster,
        "b",
        json!({"type": "LoadBalancer", "ports": [{"port": 81}], "loadBalancerClass": "example.com/own"}),
    );
    assert_eq!(addresses(&mut cluster), ["", "", "192.0.2.1"]);
    delete(&mut cluster, &first, 0);
    assert_eq!(addresses(&mut cluster), ["192.0.2.1", ""]);
}
