use muster_model::{Ledger, Ref};
use serde_json::{Value, json};

use super::*;

struct Scene {
    ledger: Ledger,
    pod: Ref,
    manifest: Manifest,
    allocatable: Amounts,
}

impl Scene {
    fn new(spec: Value) -> Self {
        let mut ledger = Ledger::default();
        let named = |name: &str| json!({"namespace": "t", "name": name, "labels": {"a": "1", "b": "x\"y"}});
        ledger.put(
            Resource::ConfigMaps,
            json!({"metadata": named("c"), "data": {"K": "v"}, "binaryData": {"raw": "/w=="}}),
        );
        ledger.put(Resource::Secrets, json!({"metadata": named("s"), "data": {"K": "c2VzYW1l"}}));
        let service = json!({"clusterIP": "10.96.0.7", "ports": [{"name": "web-ui", "port": 80, "protocol": "TCP"}]});
        ledger.put(Resource::Services, json!({"metadata": named("my-app"), "spec": service}));
        let pod = ledger.put(Resource::Pods, json!({"metadata": named("p"), "spec": spec}));
        let allocatable = [("memory".into(), "1Gi".parse().unwrap())].into();
        Self { manifest: Manifest::of(&pod), ledger, pod, allocatable }
    }

    fn site(&self) -> Site<'_> {
        let (pod, state) = (&self.pod, self.ledger.state());
        Site { pod, state, host_ip: "10.0.0.1", pod_ip: "10.244.0.2", allocatable: &self.allocatable }
    }
}

fn environment(container: Value) -> Result<Environment, String> {
    let scene = Scene::new(json!({"containers": [container]}));
    Environment::of(&scene.manifest, &scene.manifest.containers[0], scene.site())
}

#[test]
fn later_variables_win_and_refer_to_earlier_ones() {
    let env = json!([
        {"name": "A", "value": "$(K) $(S_K) $(B) $(MY_APP_SERVICE_PORT_WEB_UI) $(MY_APP_PORT_80_TCP) $(raw)"},
        {"name": "B", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}},
        {"name": "C", "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}},
        {"name": "K", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['a']"}}},
    ]);
    let from = json!([{"configMapRef": {"name": "c"}}, {"prefix": "S_", "secretRef": {"name": "s"}}]);
    let container = json!({"env": env, "envFrom": from, "resources": {"requests": {"cpu": "250m"}}});
    let expanded = environment(container).unwrap().expand("$(A)|$(B)|$(C)|$(K)").unwrap();
    assert_eq!(expanded, "v sesame $(B) 80 tcp://10.96.0.7:80 $(raw)|1024|1|1");
}

#[test]
fn only_whole_known_references_are_expanded() {
    let mut environment = environment(json!({"env": [{"name": "A", "value": "é"}]})).unwrap();
    for (text, expected) in
        [("$$(A)", "$(A)"), ("$$$(A)", "$é"), ("$(A", "$(A"), ("$A$", "$A$"), ("$($(A))", "$($(A))")]
    {
        assert_eq!(environment.expand(text).unwrap(), expected);
    }
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let text: String = (0..rng.usize(..12)).map(|_| rng.choice(['$', '(', ')', 'A', 'é']).unwrap()).collect();
        assert_eq!(environment.expand(&text.replace('$', "$$")).unwrap(), text);
    }
}

#[test]
fn a_missing_source_or_a_runaway_expansion_is_named() {
    let keyed = |name: &str, optional| {
        let reference = json!({"name": name, "key": "X", "optional": optional});
        environment(json!({"env": [{"name": "A", "valueFrom": {"configMapKeyRef": reference}}]})).err()
    };
    assert_eq!(keyed("gone", false).unwrap(), "configmap \"gone\" not found");
    assert_eq!(keyed("c", false).unwrap(), "couldn't find key X in ConfigMap t/c");
    assert_eq!((keyed("gone", true), keyed("c", true)), (None, None));
    let doubling = vec![json!({"name": "A", "value": "x$(A)$(A)"}); 60];
    assert!(environment(json!({"env": doubling})).err().unwrap().contains("8 MiB"));
}

#[test]
fn a_projected_volume_gathers_its_sources_with_their_modes() {
    let sources = json!([
        {"configMap": {"name": "c"}},
        {"secret": {"name": "s", "items": [{"key": "K", "path": "K", "mode": 0o400}]}},
        {"secret": {"name": "gone", "optional": true}},
        {"downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}},
        {"serviceAccountToken": {"path": "token"}},
    ]);
    let volumes = json!([{"projected": {"defaultMode": 0o444, "sources": sources}}, {"nfs": {"server": "x"}}]);
    let scene = Scene::new(json!({"volumes": volumes, "containers": [{}], "securityContext": {"runAsUser": 7}}));
    let source = |index: usize| scene.manifest.volumes[index].source(&scene.manifest, scene.site());
    let Ok(Source::Files(files)) = source(0) else { panic!("no files") };
    let listed: Vec<_> = files.iter().map(|file| (file.path.as_str(), file.mode, file.owner)).collect();
    assert_eq!(listed, [("K", 0o400, None), ("labels", 0o444, None), ("raw", 0o444, None), ("token", 0o600, Some(7))]);
    for (file, bytes) in files.iter().zip([&b"sesame"[..], b"a=\"1\"\nb=\"x\\\"y\"", b"\xff"]) {
        assert!(file.content == Content::Bytes(bytes.into()), "{}", file.path);
    }
    assert!(source(1).is_err());
}

#[test]
fn names_follow_the_dns_policy_and_the_subdomain() {
    let host = "# mine\r\nnameserver 127.0.0.53\r\nsearch lan.\r\noptions edns0\r\n";
    let resolv = |spec| Scene::new(spec).manifest.resolv_conf(&Scene::new(json!({})).pod, host);
    assert_eq!(
        resolv(json!({"dnsPolicy": "ClusterFirst", "dnsConfig": {"options": [{"name": "ndots", "value": "2"}]}})),
        "search t.svc.cluster.local svc.cluster.local cluster.local lan\nnameserver 10.96.0.10\noptions ndots:2\n"
    );
    assert_eq!(resolv(json!({"dnsPolicy": "Default"})), "search lan\nnameserver 10.96.0.10\noptions edns0\n");
    assert!(resolv(json!({"dnsPolicy": "ClusterFirst", "hostNetwork": true})).contains("127.0.0.53"));

    let scene =
        Scene::new(json!({"hostname": "h", "subdomain": "d", "hostAliases": [{"ip": "1.2.3.4", "hostnames": ["x"]}]}));
    assert!(
        scene.manifest.hosts_file(scene.site(), "").ends_with("10.244.0.2\th.d.t.svc.cluster.local\th\n1.2.3.4\tx\n")
    );
}

#[test]
fn a_login_goes_only_to_the_registry_that_it_names() {
    use base64::prelude::*;
    let mut scene = Scene::new(json!({"imagePullSecrets": [{"name": "pull"}, {"name": "gone"}]}));
    let auths = json!({"auths": {"https://index.docker.io/v1/": {"auth": BASE64_STANDARD.encode("hub:p:w")},
                                 "*.example.com": {"username": "any"}, "r.example.com/team": {"username": "team"}}});
    let data = json!({".dockerconfigjson": BASE64_STANDARD.encode(auths.to_string())});
    scene.ledger.put(Resource::Secrets, json!({"metadata": {"namespace": "t", "name": "pull"}, "data": data}));
    let users = |repository| {
        let (logins, unusable) = scene.manifest.logins(repository, scene.site());
        assert_eq!(unusable, ["gone"]);
        logins.into_iter().map(|login| login.username).collect::<Vec<_>>()
    };
    assert_eq!(users("docker.io/library/nginx"), ["hub"]);
    assert_eq!(users("r.example.com/team/app"), ["team", "any"]);
    assert_eq!(users("r.example.com/teammate/app"), ["any"]);
    assert!(users("r.example.com.example.org/team/app").is_empty() && users("r.example.com:5000/team/app").is_empty());
}

#[test]
fn a_setting_that_cannot_be_enforced_refuses_the_pod() {
    let refused = |pod: Value, own: Value| {
        let scene = Scene::new(json!({"securityContext": pod, "containers": [{"securityContext": own}]}));
        scene.manifest.check_support(scene.ledger.state()).is_err()
    };
    let profile = |kind: &str| json!({"seccompProfile": {"type": kind}});
    assert!(refused(profile("Localhost"), json!({})) && !refused(profile("Localhost"), profile("RuntimeDefault")));
    assert!(
        refused(json!({}), json!({"seLinuxOptions": {"level": "s0"}}))
            && !refused(json!({"seLinuxOptions": {}}), json!({}))
    );
    assert!(refused(json!({"appArmorProfile": {"type": "RuntimeDefault"}}), json!({})));
}
