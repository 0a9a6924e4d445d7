//! From manifests to tables and status, through the real write path.

use muster_engine::Sandbox;
use muster_gateway::{Resolution, STARTERS};
use muster_housekeeping::Starters;
use muster_model::{Key, Resource};
use serde_json::{Value, json};

const API: &str = "gateway.networking.k8s.io/v1";

struct Cluster(Sandbox);

impl Cluster {
    fn new() -> Self {
        let mut controllers = muster_gateway::controllers();
        controllers.extend([muster_housekeeping::definitions(), Box::new(Starters::new(STARTERS))]);
        let mut cluster = Self(Sandbox::new(controllers));
        cluster.0.settle();
        for (namespace, name) in [("default", "a"), ("default", "b"), ("default", "c"), ("kube-public", "far")] {
            cluster.apply("v1", "Service", [namespace, name], json!({"ports": [{"name": "http", "port": 80}]}));
        }
        cluster
    }

    fn apply(&mut self, api: &str, kind: &str, [namespace, name]: [&str; 2], spec: Value) -> Key {
        let metadata = json!({"namespace": namespace, "name": name});
        let object =
            self.0.apply(json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec})).unwrap();
        self.0.run_for(1);
        object.key.clone()
    }

    fn gateway(&mut self, listeners: Value) -> Key {
        self.apply(API, "Gateway", ["default", "front"], json!({"gatewayClassName": "muster", "listeners": listeners}))
    }

    fn route(&mut self, place: [&str; 2], hostnames: &[&str], rules: Value) -> Key {
        let parents = json!([{"name": "front", "namespace": "default"}]);
        self.apply(API, "HTTPRoute", place, json!({"parentRefs": parents, "hostnames": hostnames, "rules": rules}))
    }

    /// The reasons of the conditions at a place in the status.
    fn reasons(&self, key: &Key, place: &str) -> String {
        let object = self.0.state().get(key).unwrap().to_value();
        let conditions = object.pointer(&format!("/status{place}/conditions")).unwrap().as_array().unwrap();
        Vec::from_iter(conditions.iter().map(|condition| condition["reason"].as_str().unwrap())).join(" ")
    }

    /// The pool that gets a request on port 80, or the status of the answer.
    fn answer(&self, host: &str, path: &str) -> String {
        let (listeners, request) =
            (Resolution::of(self.0.state()).listeners, http::Request::get(path).body(()).unwrap());
        let Some(rule) = listeners.get(&80).and_then(|listener| listener.rule(host, &request)) else {
            return "404".into();
        };
        rule.backends.first().and_then(|backend| backend.pool.as_deref()).unwrap_or("500").into()
    }
}

fn to(service: &str, matcher: Value) -> Value {
    json!({"matches": [matcher], "backendRefs": [{"name": service, "port": 80}]})
}

#[test]
fn the_narrowest_host_and_the_most_specific_match_win() {
    let mut cluster = Cluster::new();
    cluster.gateway(json!([{"name": "http", "protocol": "HTTP", "port": 80, "hostname": "*.test"}]));
    let rules = json!([
        to("a", json!({})),
        to("b", json!({"path": {"value": "/api/"}})),
        to(
            "c",
            json!({"path": {"value": "/api"}, "queryParams": [{"name": "v", "type": "RegularExpression", "value": "a b|c"}]})
        ),
    ]);
    cluster.route(["default", "wide"], &[], rules);
    cluster.route(
        ["default", "narrow"],
        &["shop.test", "shop.example"],
        json!([to("c", json!({"path": {"type": "Exact", "value": "/"}}))]),
    );
    let cases = [
        ("x.y.test", "/", "a"),
        ("shop.test", "/", "c"),
        ("shop.test", "/apis", "a"),
        ("x.test", "/api?v=cc", "b"),
        ("x.test", "/api/x?v=a+b", "c"),
    ];
    for (host, path, service) in cases {
        assert_eq!(cluster.answer(host, path), format!("default/{service}:80"), "{host}{path}");
    }
    assert_eq!([cluster.answer("shop.example", "/"), cluster.answer("test", "/")], ["404", "404"]);
}

#[test]
fn crossing_a_namespace_takes_the_other_sides_consent() {
    let mut cluster = Cluster::new();
    cluster.gateway(json!([{"name": "http", "protocol": "HTTP", "port": 80}]));
    let guest = cluster.route(["kube-public", "guest"], &["guest.test"], json!([to("far", json!({}))]));
    let far = json!([{"backendRefs": [{"name": "far", "namespace": "kube-public", "port": 80}]}]);
    let reaching = cluster.route(["default", "reaching"], &["shop.test"], far);
    assert_eq!(cluster.reasons(&guest, "/parents/0"), "NotAllowedByListeners ResolvedRefs");
    assert_eq!(cluster.reasons(&reaching, "/parents/0"), "Accepted RefNotPermitted");
    assert_eq!([cluster.answer("guest.test", "/"), cluster.answer("shop.test", "/")], ["404", "500"]);

    let namespaces =
        json!({"from": "Selector", "selector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-public"}}});
    let open = json!({"name": "open", "protocol": "HTTP", "port": 80, "hostname": "guest.test", "allowedRoutes": {"namespaces": namespaces}});
    cluster.gateway(json!([{"name": "http", "protocol": "HTTP", "port": 80}, open]));
    let from = json!([{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "default"}]);
    cluster.apply(
        API,
        "ReferenceGrant",
        ["kube-public", "grant"],
        json!({"from": from, "to": [{"group": "", "kind": "Service"}]}),
    );
    for (route, host) in [(guest, "guest.test"), (reaching, "shop.test")] {
        assert_eq!(cluster.reasons(&route, "/parents/0"), "Accepted ResolvedRefs");
        assert_eq!(cluster.answer(host, "/"), "kube-public/far:80");
    }
}

#[test]
fn what_is_not_honoured_shows_in_the_status_and_opens_nothing() {
    let mut cluster = Cluster::new();
    let gateway = cluster.gateway(json!([
        {"name": "http", "protocol": "HTTP", "port": 80},
        {"name": "tcp", "protocol": "TCP", "port": 81},
        {"name": "tls", "protocol": "HTTPS", "port": 443, "tls": {"certificateRefs": [{"name": "absent"}]}},
    ]));
    let reasons = ["", "/listeners/1", "/listeners/2"].map(|place| cluster.reasons(&gateway, place));
    let listeners =
        ["UnsupportedProtocol NoConflicts ResolvedRefs Invalid", "Accepted NoConflicts InvalidCertificateRef Invalid"];
    assert_eq!(reasons, ["ListenersNotValid Pending", listeners[0], listeners[1]]);
    assert!(Resolution::of(cluster.0.state()).listeners.keys().eq(&[80]));

    let mut guarded = to("a", json!({"path": {"value": "/admin"}}));
    guarded["filters"] = json!([{"type": "ExtensionRef", "extensionRef": {"name": "login"}}]);
    let route = cluster.route(["default", "web"], &[], json!([to("a", json!({})), guarded]));
    assert_eq!(cluster.reasons(&route, "/parents/0"), "Accepted ResolvedRefs UnsupportedValue");
    assert_eq!([cluster.answer("x", "/"), cluster.answer("x", "/admin")], ["default/a:80", "500"]);
}

#[test]
fn an_ingress_is_served_unless_it_relies_on_another_controllers_guard() {
    let mut cluster = Cluster::new();
    let backend = |name| json!({"service": {"name": name, "port": {"name": "http"}}});
    let paths = json!([{"path": "/shop", "pathType": "Prefix", "backend": backend("a")}]);
    let spec = json!({"defaultBackend": backend("b"), "rules": [{"host": "*.test", "http": {"paths": paths}}]});
    let key = cluster.apply("networking.k8s.io/v1", "Ingress", ["default", "web"], spec);
    let answers =
        [("x.test", "/shop/1"), ("x.y.test", "/shop"), ("x.test", "/")].map(|(host, path)| cluster.answer(host, path));
    assert_eq!(answers, ["default/a:80", "default/b:80", "default/b:80"]);
    cluster
        .0
        .patch(&key, json!({"metadata": {"annotations": {"nginx.ingress.kubernetes.io/auth-type": "basic"}}}))
        .unwrap();
    cluster.0.settle();
    assert_eq!(cluster.answer("x.test", "/shop"), "404");
    assert_eq!(cluster.0.state().count(Resource::Events), 1);

    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend("a")}]);
    let wider = json!({"rules": [{"host": "*.test", "http": {"paths": paths}}]});
    cluster.apply("networking.k8s.io/v1", "Ingress", ["default", "wider"], wider);
    assert_eq!([cluster.answer("x.test", "/"), cluster.answer("x.test", "/shop")], ["default/a:80", "500"]);
}

#[test]
fn another_edition_of_a_definition_applies_without_conflict_and_stays() {
    let mut cluster = Cluster::new();
    let mut edition = (STARTERS[2].build)();
    edition["metadata"]["name"] = STARTERS[2].name.into();
    edition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "another".into();
    let user = muster_model::User::master("admin").into();
    let mut request =
        muster_registry::Request::apply(cluster.0.registry().catalog(), edition, "", user, "helm").unwrap();
    request.options.force = false;
    let applied = cluster.0.request(request).unwrap().object;
    cluster.0.settle();
    assert_eq!(cluster.0.state().get(&applied.key).unwrap().to_value()["spec"], applied.to_value()["spec"]);
}
