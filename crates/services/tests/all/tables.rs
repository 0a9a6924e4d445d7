use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use muster_model::{Key, Resource};
use muster_services::{Block, Lookup, Member, PolicyTable, Record, ServiceNames, ServiceTable, Standing, Zone};
use serde_json::json;

use crate::{delete, pod, sandbox, service};

fn addresses(members: &BTreeSet<Member>) -> Vec<Ipv4Addr> {
    members.iter().map(|member| member.address).collect()
}

#[test]
fn tables_that_follow_changes_equal_fresh_ones() {
    let (mut cluster, mut rng) = (sandbox(), fastrand::Rng::with_seed(6));
    let peers = json!([{"podSelector": {"matchLabels": {"app": "web"}}}]);
    let spec = json!({"podSelector": {}, "ingress": [{"from": peers}]});
    let policy =
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "p"}, "spec": spec});
    cluster.apply(policy).unwrap();
    let local = pod(&mut cluster, 99, "local", 80, true);
    let policy_table = |state| {
        let mut table = PolicyTable::default();
        table.attach(&state, &local, Ipv4Addr::new(10, 244, 1, 99));
        table
    };
    let (mut services, mut policies) =
        (ServiceTable::new("node".into(), cluster.state()), policy_table(cluster.state().clone()));
    let (mut routes, mut members) = (BTreeMap::new(), BTreeSet::new());
    for _ in 0..200 {
        let (app, number) = (["web", "api"][rng.usize(..2)], rng.u8(1..6));
        let victim =
            [(Resource::Services, app.to_owned()), (Resource::Pods, format!("p{number}"))][rng.usize(..2)].clone();
        match (rng.u8(..4), cluster.state().find(victim.0, "default", &victim.1).cloned()) {
            (0, Some(object)) => delete(&mut cluster, &object, rng.i64(0..2)),
            (1, _) => drop(service(&mut cluster, app, json!({"externalIPs": [format!("192.0.2.{}", number % 2)]}))),
            _ => drop(pod(&mut cluster, number, app, 80, rng.bool())),
        }
        if rng.bool() {
            continue;
        }
        cluster.run_for(1);
        let (changes, state) = (cluster.take_changes(), cluster.state());
        for change in &changes {
            services.notice(change);
            policies.notice(state, change);
        }
        for frontend in services.update(state, |_, _| Standing::Listed).frontends {
            routes.remove(&frontend);
            routes.extend(services.get(&frontend).map(|claim| (frontend, claim.route.clone())));
        }
        let mut fresh = ServiceTable::new("node".into(), state);
        let frontends = fresh.update(state, |_, _| Standing::Listed).frontends;
        assert_eq!(routes, frontends.into_iter().map(|own| (own, fresh.get(&own).unwrap().route.clone())).collect());

        for (member, is) in policies.update(state).members {
            _ = if is { members.insert(member) } else { members.remove(&member) };
        }
        assert_eq!(
            addresses(&members),
            addresses(&policy_table(state.clone()).update(state).members.into_keys().collect())
        );
    }
}

#[test]
fn a_split_block_has_the_same_addresses() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..50 {
        let except =
            (0..rng.usize(..30)).map(|_| format!("10.0.0.{}/{}", rng.u8(..), rng.u8(27..=32)).parse().unwrap());
        let block = Block { range: "10.0.0.0/24".parse().unwrap(), except: except.collect() };
        let parts = block.split(3);
        assert!(parts.iter().all(|part| part.except.len() <= 3));
        for address in block.range.hosts() {
            assert_eq!(parts.iter().any(|part| part.contains(address)), block.contains(address));
        }
    }
}

#[test]
fn a_headless_service_names_its_ready_pods() {
    let mut cluster = sandbox();
    service(
        &mut cluster,
        "web",
        json!({"clusterIP": "None", "ports": [{"name": "http", "port": 80, "targetPort": "http"}]}),
    );
    pod(&mut cluster, 1, "web", 8080, true);
    pod(&mut cluster, 2, "web", 8080, false);
    cluster.settle();
    let mut zone = Zone::default();
    zone.set("default", "web", ServiceNames::of(cluster.state(), &Key::new(Resource::Services, "default", "web")));
    let lookup = |zone: &Zone, name: &str| zone.lookup(&name.split('.').collect::<Vec<_>>());
    let (address, host) = (Record::Address([10, 244, 1, 1].into()), "p1.web.default.svc.cluster.local");
    let server = Record::Server { target: host.into(), port: 8080 };
    for (name, expected) in [
        ("web.default.svc.cluster.local", Lookup::Found(vec![address.clone(), server.clone()])),
        (host, Lookup::Found(vec![address.clone()])),
        ("p2.web.default.svc.cluster.local", Lookup::Missing),
        ("_http._tcp.web.default.svc.cluster.local", Lookup::Found(vec![server])),
        ("_http._udp.web.default.svc.cluster.local", Lookup::Missing),
        ("1.1.244.10.in-addr.arpa", Lookup::Found(vec![Record::Pointer(host.into())])),
        ("1.2.0.192.in-addr.arpa", Lookup::Foreign),
        ("10-244-1-1.default.pod.cluster.local", Lookup::Found(vec![address])),
        ("default.svc.cluster.local", Lookup::Found(vec![])),
        ("example.com.svc.cluster.local", Lookup::Missing),
        ("notcluster.local", Lookup::Foreign),
    ] {
        assert_eq!(lookup(&zone, name), expected, "{name}");
    }
    zone.set("default", "web", None);
    assert_eq!(lookup(&zone, "1.1.244.10.in-addr.arpa"), Lookup::Missing);
}
