use super::*;

pub const SERVICE: &[Spec] = &[
    NAME,
    text("Type", "spec.type", ""),
    text("Cluster-IP", "spec.clusterIP", NONE),
    computed("External-IP", |service| {
        let own = service.at("spec.externalIPs").texts();
        match service.at("spec.type").text() {
            "ExternalName" => service.at("spec.externalName").text().into(),
            "LoadBalancer" => or(joined(balancer_addresses(service).chain(own), ","), "<pending>"),
            _ => or(joined(own, ","), NONE),
        }
    }),
    computed("Port(s)", |service| {
        let ports = service.at("spec.ports").list().iter().map(|port| match port["nodePort"].int() {
            0 => format!("{}/{}", port["port"], port["protocol"].text()),
            node_port => format!("{}:{node_port}/{}", port["port"], port["protocol"].text()),
        });
        or(joined(ports, ","), NONE)
    }),
    AGE,
    computed("Selector", |service| labels(service.at("spec.selector"))).wide(),
];

fn balancer_addresses(object: &Value) -> impl Iterator<Item = &str> {
    let points = object.at("status.loadBalancer.ingress").list().iter();
    let addresses = points.filter_map(|point| point["ip"].as_str().or(point["hostname"].as_str()));
    addresses.collect::<std::collections::BTreeSet<_>>().into_iter()
}

pub const ENDPOINTS: &[Spec] = &[
    NAME,
    computed("Endpoints", |endpoints| {
        if endpoints["subsets"].is_blank() {
            return NONE.into();
        }
        // Only three are shown, however many ports times addresses there are.
        let (mut shown, mut total) = (Vec::new(), 0);
        for subset in endpoints["subsets"].list() {
            let addresses = subset["addresses"].list();
            let ports = Some(subset["ports"].list()).filter(|ports| !ports.is_empty()).unwrap_or(&[Value::Null]);
            total += addresses.len() * ports.len();
            let pairs = ports.iter().flat_map(|port| addresses.iter().map(|address| socket(address, port)));
            shown.extend(pairs.take(3 - shown.len()));
        }
        let more = if total > 3 { format!(" + {} more...", total - 3) } else { String::new() };
        (shown.join(",") + &more).into()
    }),
    AGE,
];

fn socket(address: &Value, port: &Value) -> String {
    match (address["ip"].text(), port["port"].as_i64()) {
        (ip, None) => ip.to_owned(),
        (ip, Some(port)) if ip.contains(':') => format!("[{ip}]:{port}"),
        (ip, Some(port)) => format!("{ip}:{port}"),
    }
}

pub const ENDPOINT_SLICE: &[Spec] = &[
    NAME,
    text("AddressType", "addressType", ""),
    computed("Ports", |slice| {
        let named = |port: &Value| if port["port"].is_null() { plain(&port["name"]) } else { plain(&port["port"]) };
        or(abridged(&slice["ports"].list().iter().map(named).collect::<Vec<_>>(), 3, ","), UNSET)
    }),
    computed("Endpoints", |slice| {
        let addresses = slice["endpoints"].list().iter().flat_map(|endpoint| endpoint["addresses"].list());
        or(abridged(&addresses.map(plain).collect::<Vec<_>>(), 3, ","), UNSET)
    }),
    AGE,
];

pub const INGRESS: &[Spec] = &[
    NAME,
    text("Class", "spec.ingressClassName", NONE),
    computed("Hosts", |ingress| {
        let hosts = ingress.at("spec.rules").list().iter().filter_map(|rule| rule["host"].as_str());
        or(abridged(&hosts.map(str::to_owned).collect::<Vec<_>>(), 3, ","), "*")
    }),
    computed("Address", |ingress| joined(balancer_addresses(ingress), ",").into()),
    computed("Ports", |ingress| if ingress.at("spec.tls").is_blank() { "80" } else { "80, 443" }.into()),
    AGE,
];

pub const INGRESS_CLASS: &[Spec] = &[
    NAME,
    text("Controller", "spec.controller", ""),
    computed("Parameters", |class| match class.at("spec.parameters") {
        Value::Null => NONE.into(),
        source => format!("{}/{}", in_group(&source["kind"], &source["apiGroup"]), source["name"].text()).into(),
    }),
    AGE,
];

fn in_group(name: &Value, group: &Value) -> String {
    if group.is_blank() { plain(name) } else { format!("{}.{}", name.text(), group.text()) }
}

pub const POLICY: &[Spec] = &[NAME, computed("Pod-Selector", |policy| selector(policy.at("spec.podSelector"))), AGE];

pub const IP_ADDRESS: &[Spec] = &[
    NAME,
    computed("ParentRef", |address| {
        let parent = address.at("spec.parentRef");
        let parts =
            [in_group(&parent["resource"], &parent["group"]), plain(&parent["namespace"]), plain(&parent["name"])];
        joined(parts.into_iter().filter(|part| !part.is_empty()), "/").into()
    }),
];

pub const SERVICE_CIDR: &[Spec] =
    &[NAME, computed("CIDRs", |range| joined(range.at("spec.cidrs").texts(), ",").into()), AGE];
