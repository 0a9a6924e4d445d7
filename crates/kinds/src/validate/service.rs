//! Services and their endpoints.

use std::collections::BTreeSet;

use super::Field;
use super::meta::{self, PROTOCOLS, port_or_name};
use crate::defaults::is_reachable_from_outside;
use crate::json::Read;
use crate::syntax;

pub fn service(service: Field) {
    let spec = service.at("spec");
    let kind = spec.at("type").one_of(&["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]).text();
    if kind == "ExternalName" {
        let name = spec.at("externalName").required();
        name.if_set(|name| name.check_text(name.text().strip_suffix('.').unwrap_or(name.text()), syntax::subdomain));
        for key in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
            spec.at(key).forbidden("may not be set for ExternalName services");
        }
    } else {
        addresses(spec, kind);
    }
    ports(spec, kind);
    meta::labels(spec.at("selector"));
    spec.at("sessionAffinity").one_of(&["ClientIP", "None"]);
    if spec.value["sessionAffinity"] == "ClientIP" {
        spec.at("sessionAffinityConfig.clientIP.timeoutSeconds").between(1, 86_400);
    }
    spec.at("externalIPs").each_is(syntax::routable_ip);
    spec.at("internalTrafficPolicy").one_of(&["Cluster", "Local"]);
    spec.at("trafficDistribution").one_of(&["PreferClose", "PreferSameZone", "PreferSameNode"]);
    let external = spec.at("externalTrafficPolicy");
    if is_reachable_from_outside(spec.value) {
        external.one_of(&["Cluster", "Local"]);
    } else {
        external.must(!external.is_set(), "may only be set for externally-accessible services");
    }
    balancer(spec, kind == "LoadBalancer");
}

fn addresses(spec: Field, kind: &str) {
    let (addresses, families) = (spec.at("clusterIPs"), spec.at("ipFamilies"));
    let first = addresses.item(0);
    if first.text() == "None" {
        addresses.must(addresses.len() == 1, "'None' must be the first and only value");
        first.must(
            !matches!(kind, "LoadBalancer" | "NodePort"),
            format_args!("may not be set to 'None' for {kind} services"),
        );
    } else {
        addresses.each_is(syntax::ip).must(addresses.len() < 2, "may hold only one address in a single-stack cluster");
    }
    addresses.must(!first.is_set() || *first.value == spec.value["clusterIP"], "element [0] must match clusterIP");
    first.must(first.old.is_null() || !first.has_changed(), "may not change once set");
    families.each_one_of(&["IPv4", "IPv6"]).unique("");
    let policy = spec.at("ipFamilyPolicy").one_of(&["PreferDualStack", "RequireDualStack", "SingleStack"]);
    policy.must(
        policy.text() != "SingleStack" || families.len() < 2,
        "must be 'RequireDualStack' or 'PreferDualStack' when multiple IP families are specified",
    );
    if first.text() != "None" || spec.has("selector") {
        policy.must(policy.text() != "RequireDualStack", "this cluster is not configured for dual-stack services");
        for family in families.items() {
            family.must(family.text() != "IPv6", "not configured on this cluster");
        }
    }
}

fn ports(spec: Field, kind: &str) {
    let ports = spec.at("ports").unique("name");
    if kind != "ExternalName" && spec.value["clusterIP"] != "None" {
        ports.required();
    }
    let (mut numbers, mut node_ports) = (BTreeSet::new(), BTreeSet::new());
    for port in ports.items() {
        if ports.len() > 1 { port.at("name").required() } else { port.at("name") }.is(syntax::label);
        let protocol = port.at("protocol").one_of(PROTOCOLS).text();
        if !numbers.insert((port.at("port").port().int(), protocol)) {
            port.duplicate();
        }
        port_or_name(port.at("targetPort"));
        port.at("appProtocol").is(syntax::qualified);
        let Some(node_port) = port.at("nodePort").present() else { continue };
        if kind == "ClusterIP" {
            node_port.refuse("may not be used when `type` is 'ClusterIP'");
        }
        if !node_ports.insert((node_port.port().int(), protocol)) {
            node_port.duplicate();
        }
    }
}

fn balancer(spec: Field, balanced: bool) {
    let ranges = spec.renamed("loadBalancerSourceRanges", "LoadBalancerSourceRanges");
    ranges.each_is(|range| syntax::cidr(range.trim()));
    let (class, health_port) = (spec.at("loadBalancerClass"), spec.at("healthCheckNodePort"));
    if !balanced {
        for field in [ranges, class, spec.at("allocateLoadBalancerNodePorts")] {
            field.forbidden("may only be used when `type` is 'LoadBalancer'");
        }
    } else if spec.old["type"] == "LoadBalancer" {
        class.must(!class.has_changed(), "may not change once set");
    }
    class.is(syntax::qualified);
    if !balanced || spec.value["externalTrafficPolicy"] != "Local" {
        health_port.must(
            !health_port.is_set(),
            "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'",
        );
    } else if health_port.port().old.is_number() {
        health_port.frozen("field is immutable");
    }
}

pub fn balancer_status(object: Field) {
    let points = object.at("status.loadBalancer.ingress");
    if object.value["kind"] == "Service" && object.value.at("spec.type") != "LoadBalancer" {
        return points.forbidden("may only be used when `spec.type` is 'LoadBalancer'");
    }
    for point in points.items() {
        point.at("ip").is(syntax::ip);
        point.at("hostname").is(syntax::host_name);
        point.at("ipMode").one_of(&["Proxy", "VIP"]);
    }
}

pub fn endpoints(endpoints: Field) {
    for subset in endpoints.at("subsets").items() {
        if !subset.has("addresses") && !subset.has("notReadyAddresses") {
            subset.missing("must specify `addresses` or `notReadyAddresses`");
        }
        for address in subset.at("addresses").items().chain(subset.at("notReadyAddresses").items()) {
            address.at("ip").is(syntax::routable_ip);
            address.at("hostname").is(syntax::label);
            address.at("nodeName").is(syntax::subdomain);
        }
        let ports = subset.at("ports");
        for port in ports.items() {
            if ports.len() > 1 { port.at("name").required() } else { port.at("name") }.is(syntax::label);
            port.at("port").port();
            port.at("protocol").one_of(PROTOCOLS);
            port.at("appProtocol").is(syntax::qualified);
        }
    }
}

pub fn endpoint_slice(slice: Field) {
    let form: syntax::Syntax =
        match slice.at("addressType").immutable().required().one_of(&["FQDN", "IPv4", "IPv6"]).text() {
            "IPv4" => |text| syntax::routable_ip(text).or(text.contains(':').then_some("must be an IPv4 address")),
            "IPv6" => |text| syntax::routable_ip(text).or((!text.contains(':')).then_some("must be an IPv6 address")),
            "FQDN" => |text| syntax::domain(text.strip_suffix('.').unwrap_or(text), 2),
            _ => |_| None,
        };
    for endpoint in slice.at("endpoints").at_most_items(1000).items() {
        endpoint.at("addresses").required().at_most_items(100).each_is(form);
        endpoint.at("nodeName").is(syntax::subdomain);
        endpoint.at("hostname").is(syntax::label);
        endpoint.at("hints").if_set(|hints| {
            for (list, form) in [("forZones", syntax::label_value as syntax::Syntax), ("forNodes", syntax::subdomain)] {
                for hint in hints.at(list).at_most_items(8).unique("name").items() {
                    hint.at("name").is(form);
                }
            }
        });
    }
    let mut names = BTreeSet::new();
    for port in slice.at("ports").at_most_items(20_000).items() {
        if !names.insert(port.at("name").optional().is(syntax::label).text()) {
            port.at("name").duplicate();
        }
        port.at("protocol").one_of(PROTOCOLS);
        port.at("appProtocol").is(syntax::qualified);
    }
}
