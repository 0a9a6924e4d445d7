//! The kinds of `networking.k8s.io`.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Field;
use super::meta::{self, PROTOCOLS, port_or_name};
use crate::json::Read;
use crate::syntax;

pub fn policy(policy: Field) {
    let spec = policy.at("spec");
    meta::selector(spec.at("podSelector"));
    for (direction, peers) in [("ingress", "from"), ("egress", "to")] {
        for rule in spec.at(direction).items() {
            rule.at("ports").items().for_each(policy_port);
            rule.at(peers).items().for_each(peer);
        }
    }
    let types = spec.at("policyTypes").each_one_of(&["Ingress", "Egress"]);
    types.must(types.len() <= 2, "may not specify more than two policyTypes");
}

fn policy_port(port: Field) {
    port.at("protocol").one_of(PROTOCOLS);
    let first = port.at("port");
    port_or_name(first);
    port.at("endPort").if_set(|last| {
        last.port().must(first.value.is_number(), "may only be specified when `port` is a number");
        last.must(last.int() >= first.int(), "must be greater than or equal to `port`");
    });
}

fn peer(peer: Field) {
    meta::selector(peer.at("podSelector"));
    meta::selector(peer.at("namespaceSelector"));
    if peer.is_blank() {
        peer.missing("must specify a peer");
    }
    let Some(block) = peer.at("ipBlock").present() else { return };
    if peer.value.entries().count() > 1 {
        peer.refuse("may not specify both ipBlock and another peer");
    }
    let Ok(whole) = block.at("cidr").required().is(syntax::cidr).text().parse::<IpNet>() else { return };
    for except in block.at("except").each_is(syntax::cidr).items() {
        let Ok(part) = except.text().parse::<IpNet>() else { continue };
        except
            .must(whole.contains(&part) && part.prefix_len() > whole.prefix_len(), "must be a strict subset of `cidr`");
    }
}

fn wildcard_host(host: &str) -> Option<&'static str> {
    syntax::host_name(host.strip_prefix("*.").unwrap_or(host))
}

pub fn ingress(ingress: Field) {
    let spec = ingress.at("spec");
    spec.must(spec.has("rules") || spec.has("defaultBackend"), "either `defaultBackend` or `rules` must be specified");
    spec.at("defaultBackend").if_set(backend);
    let class = spec.at("ingressClassName").is(syntax::subdomain);
    let annotated = ingress.at("metadata.annotations").key("kubernetes.io/ingress.class");
    if !ingress.is_update() && class.is_set() && annotated.is_set() && class.value != annotated.value {
        annotated
            .reported_at("annotations.kubernetes.io/ingress.class")
            .invalid("must match `ingressClassName` when both are specified");
    }
    for tls in spec.at("tls").items() {
        tls.at("hosts").each_is(|host| syntax::subdomain(host.strip_prefix("*.").unwrap_or(host)));
        tls.at("secretName").is(syntax::subdomain);
    }
    for rule in spec.at("rules").items() {
        rule.at("host").is(wildcard_host);
        rule.at("http").requires(&["paths"]).at("paths").items().for_each(route);
    }
}

fn route(route: Field) {
    let kind = route.at("pathType").needed().one_of(&["Exact", "ImplementationSpecific", "Prefix"]);
    match kind.text() {
        _ if !kind.is_set() => return,
        "Exact" | "Prefix" => {
            _ = route.at("path").or_empty().is(syntax::absolute_path).is(|path| {
                let inside = ["//", "/./", "/../", "%2f", "%2F"].iter().any(|part| path.contains(part));
                (inside || path.ends_with("/.") || path.ends_with("/.."))
                    .then_some("must not contain '//', '%2f', '.' or '..' segments")
            })
        }
        "ImplementationSpecific" => _ = route.at("path").is(syntax::absolute_path),
        _ => {}
    }
    backend(route.at("backend"));
}

fn typed_reference(reference: Field) {
    reference.at("apiGroup").is(syntax::subdomain);
    reference.at("kind").required().is(syntax::path_segment);
    reference.at("name").required().is(syntax::path_segment);
}

fn backend(backend: Field) {
    match (backend.at("service").present(), backend.at("resource").present()) {
        (Some(_), Some(_)) => backend.invalid("cannot set both resource and service backends"),
        (None, None) => backend.invalid("resource or service backend is required"),
        (None, Some(resource)) => typed_reference(resource),
        (Some(service), None) => {
            service.at("name").required().is(syntax::strict_label);
            match (service.at("port.name").present(), service.at("port.number").present()) {
                (Some(_), Some(_)) => backend.invalid("cannot set both port name & port number"),
                (None, None) => backend.missing("port name or number is required"),
                (name, number) => name.or(number).into_iter().for_each(port_or_name),
            }
        }
    }
}

pub fn ingress_class(class: Field) {
    class.at("spec.controller").immutable().required().at_most_bytes(250).is(syntax::domain_prefixed);
    class.at("spec.parameters").if_set(|parameters| {
        typed_reference(parameters);
        match parameters.at("scope").one_of(&["Cluster", "Namespace"]).text() {
            "Namespace" => _ = parameters.at("namespace").needed().is(syntax::label),
            "Cluster" => parameters.at("namespace").forbidden("`parameters.scope` is set to 'Cluster'"),
            _ => {}
        }
    });
}

pub fn ip_address(address: Field) {
    address.at("spec.parentRef").immutable().needed().if_set(|parent| {
        parent.at("group").is(syntax::subdomain);
        parent.at("resource").required().is(syntax::path_segment);
        parent.at("name").required().is(syntax::path_segment);
        parent.at("namespace").is(syntax::path_segment);
    });
}

pub fn service_cidr(range: Field) {
    let ranges = range.at("spec.cidrs").immutable().required().each_is(syntax::cidr);
    let families: BTreeSet<_> = ranges.value.texts().map(|range| range.contains(':')).collect();
    ranges.must(families.len() == ranges.len(), "may specify no more than one range for each IP family");
}
