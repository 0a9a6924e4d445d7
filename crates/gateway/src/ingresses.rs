//! Ingresses, as rules on the ports 80 and 443.

use std::collections::BTreeSet;

use muster_model::{IntOrString, Object, Ref, Resource, State, Text};
use serde::Deserialize;

use crate::INGRESS_CONTROLLER;
use crate::resolution::{Resolution, fault, oldest_first};
use crate::table::{Backend, Matcher, Rule, Test};

const HTTP: u16 = 80;
const HTTPS: u16 = 443;
/// The domains under which other controllers take settings.
const FOREIGN_SETTINGS: [&str; 5] = ["ingress.kubernetes.io", "nginx.org", "nginx.com", "haproxy.org", "konghq.com"];
/// The settings among them that limit who gets in.
const GUARDS: [&str; 7] = ["auth", "whitelist", "allowlist", "allow-list", "denylist", "jwt", "middlewares"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Class {
    controller: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    ingress_class_name: Option<Text>,
    default_backend: Option<BackendSpec>,
    tls: Vec<Tls>,
    rules: Vec<HostRules>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tls {
    hosts: Vec<Text>,
    secret_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HostRules {
    host: Text,
    http: Paths,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Paths {
    paths: Vec<Path>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Path {
    path: Text,
    path_type: Text,
    backend: BackendSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BackendSpec {
    service: Option<ServiceBackend>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceBackend {
    name: Text,
    port: Port,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Port {
    name: Text,
    number: i64,
}

pub(crate) struct Ingress {
    pub object: Ref,
    /// Empty if it is not served.
    pub ports: Vec<u16>,
    pub warnings: BTreeSet<String>,
}

fn is_ours(state: &State, ingress: &Object) -> bool {
    let is_own = |class: &Ref| class.spec::<Class>().controller == INGRESS_CONTROLLER;
    let named = ingress.spec::<Spec>().ingress_class_name.as_deref();
    let Some(name) = named.or(ingress.meta.annotations.get("kubernetes.io/ingress.class")) else {
        let mark = "ingressclass.kubernetes.io/is-default-class";
        let defaults =
            || state.all(Resource::IngressClasses).filter(|class| class.meta.annotations.get(mark) == Some("true"));
        return defaults().next().is_some() && defaults().all(is_own);
    };
    state.find(Resource::IngressClasses, "", name).is_some_and(is_own)
}

/// Warns of other controllers' annotations, and says whether the Ingress is safe to serve without them.
fn check_annotations(ingress: &mut Ingress) -> bool {
    let mut is_safe = true;
    for (key, _) in ingress.object.meta.annotations.iter() {
        let (domain, setting) = key.split_once('/').unwrap_or_default();
        if FOREIGN_SETTINGS.iter().any(|foreign| domain.ends_with(foreign)) {
            let is_guard = GUARDS.iter().any(|guard| setting.contains(guard));
            let outcome = if is_guard { ", so the Ingress is not served: it would be open to everyone" } else { "" };
            ingress.warnings.insert(format!("muster does not honour the annotation {key}{outcome}"));
            is_safe &= !is_guard;
        }
    }
    is_safe
}

impl Resolution {
    pub(crate) fn add_ingresses(&mut self, state: &State) {
        let mut opened = Vec::new();
        for object in oldest_first(state, Resource::Ingresses).into_iter().filter(|ingress| is_ours(state, ingress)) {
            let mut ingress = Ingress { object: object.clone(), ports: Vec::new(), warnings: BTreeSet::new() };
            let is_safe = check_annotations(&mut ingress);
            if is_safe {
                self.open_ports(state, &mut ingress, object.spec());
            }
            opened.push((object.spec::<Spec>(), ingress, is_safe));
        }
        let mut fallbacks = Vec::new();
        for (wanted, mut ingress, is_safe) in opened {
            // One that lacks its guard still takes its requests, or a wider rule would let them through.
            let ports = if is_safe { ingress.ports.clone() } else { vec![HTTP, HTTPS] };
            for HostRules { host, http } in &wanted.rules {
                for path in &http.paths {
                    let test = if path.path_type == "Exact" {
                        Test::Exact(path.path.clone())
                    } else {
                        Test::prefix(&path.path)
                    };
                    let rule = [self.rule(state, &mut ingress, test, is_safe.then_some(&path.backend))];
                    ports.iter().for_each(|port| self.add_rules(*port, host, &rule));
                }
            }
            if let Some(backend) = &wanted.default_backend {
                let rule = self.rule(state, &mut ingress, Test::default(), is_safe.then_some(backend));
                for host in wanted.rules.iter().map(|rules| &*rules.host).chain([""]) {
                    fallbacks.extend(ports.iter().map(|port| (*port, host, rule.clone())));
                }
            }
            self.ingresses.push(ingress);
        }
        fallbacks.into_iter().for_each(|(port, host, rule)| self.add_rules(port, host, &[rule]));
    }

    fn open_ports(&mut self, state: &State, ingress: &mut Ingress, wanted: &Spec) {
        let mut certificates = Vec::new();
        for Tls { hosts, secret_name } in &wanted.tls {
            match self.certificate(state, &ingress.object.key.sibling(Resource::Secrets, secret_name.clone())) {
                Ok(certificate) => {
                    let hosts = hosts.iter().cloned().chain(hosts.is_empty().then(Text::default));
                    certificates.extend(hosts.map(|host| (host, certificate.clone())));
                }
                Err(fault) => _ = ingress.warnings.insert(fault.message),
            }
        }
        for (port, certificates) in
            [(HTTP, Vec::new())].into_iter().chain((!certificates.is_empty()).then_some((HTTPS, certificates)))
        {
            let Some(listener) = self.listener(port, port == HTTPS) else {
                ingress.warnings.insert(format!("a Gateway has the port {port} for another protocol"));
                continue;
            };
            ingress.ports.push(port);
            for (host, certificate) in certificates {
                listener.certificates.entry(host).or_insert(certificate);
            }
        }
    }

    /// Without a backend, it answers 500.
    fn rule(&mut self, state: &State, ingress: &mut Ingress, path: Test, backend: Option<&BackendSpec>) -> Rule {
        let pool = backend.and_then(|backend| self.pool_of(state, ingress, backend));
        let matcher = Matcher { path, is_shallow: true, ..Matcher::default() };
        Rule { matcher, backends: vec![Backend { pool, weight: 1, filters: Vec::new() }], ..Rule::default() }
    }

    fn pool_of(&mut self, state: &State, ingress: &mut Ingress, backend: &BackendSpec) -> Option<Text> {
        let pool = match &backend.service {
            Some(ServiceBackend { name, port }) => {
                let port = if port.name.is_empty() {
                    IntOrString::Int(port.number)
                } else {
                    IntOrString::String(port.name.clone())
                };
                self.pool(state, ingress.object.key.sibling(Resource::Services, name.clone()), &port)
            }
            None => fault("InvalidKind", "a backend is not a Service"),
        };
        pool.map_err(|fault| ingress.warnings.insert(fault.message)).ok()
    }
}
