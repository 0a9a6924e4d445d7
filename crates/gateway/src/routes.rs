//! HTTPRoutes: which listeners they attach to, and the rules that they become.

use std::collections::BTreeSet;
use std::time::Duration;

use http::uri::{Authority, PathAndQuery};
use http::{HeaderName, HeaderValue};
use muster_model::{IntOrString, Object, Ref, Resource, State, Text};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::GROUP;
use crate::gateways::listeners_of;
use crate::resolution::{Reference, Resolution, Route, Verdict, fault};
use crate::table::{Backend, Filter, HeaderChanges, Matcher, Rule, Target, Test};

/// Changing these could make two parties disagree on where a message ends.
const FRAMING: [&str; 4] = ["content-length", "transfer-encoding", "connection", "upgrade"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    parent_refs: Vec<Value>,
    hostnames: Vec<Text>,
    rules: Vec<RuleSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Parent {
    #[serde(flatten)]
    gateway: Reference,
    section_name: Option<Text>,
    port: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSpec {
    matches: Vec<MatchSpec>,
    filters: Vec<FilterSpec>,
    backend_refs: Vec<BackendSpec>,
    timeouts: std::collections::BTreeMap<Text, Text>,
    retry: Option<IgnoredAny>,
    session_persistence: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MatchSpec {
    path: Option<TestSpec>,
    method: Option<Text>,
    headers: Vec<TestSpec>,
    query_params: Vec<TestSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TestSpec {
    r#type: Text,
    name: Text,
    value: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FilterSpec {
    r#type: Text,
    request_header_modifier: Option<HeaderChanges>,
    response_header_modifier: Option<HeaderChanges>,
    request_redirect: Option<Target>,
    url_rewrite: Option<Target>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BackendSpec {
    #[serde(flatten)]
    service: Reference,
    port: i64,
    weight: Option<u32>,
    filters: Vec<FilterSpec>,
}

impl TestSpec {
    fn read(&self) -> Result<Test, String> {
        match &*self.r#type {
            "PathPrefix" => Ok(Test::prefix(&self.value)),
            "RegularExpression" => {
                self.value.to_string().try_into().map(Test::Pattern).map_err(|error| error.to_string())
            }
            _ => Ok(Test::Exact(self.value.clone())),
        }
    }
}

impl MatchSpec {
    fn read(&self) -> Result<Matcher, String> {
        if self.path.as_ref().is_some_and(|path| path.r#type != "RegularExpression" && !path.value.starts_with('/')) {
            return Err("a path must start with a slash".into());
        }
        let named = |tests: &[TestSpec]| -> Result<_, String> {
            tests.iter().map(|test| Ok((test.name.clone(), test.read()?))).collect()
        };
        Ok(Matcher {
            path: self.path.as_ref().map(TestSpec::read).transpose()?.unwrap_or_default(),
            method: self.method.clone(),
            headers: named(&self.headers)?,
            query: named(&self.query_params)?,
            is_shallow: false,
        })
    }
}

fn checked_changes(changes: &HeaderChanges) -> Result<HeaderChanges, String> {
    let pairs = changes.set.iter().chain(&changes.add).map(|pair| (&*pair.name, &*pair.value));
    for (name, value) in pairs.chain(changes.remove.iter().map(|name| (&**name, ""))) {
        let is_free = name.parse::<HeaderName>().is_ok_and(|name| !FRAMING.contains(&name.as_str()));
        if !is_free || HeaderValue::from_str(value).is_err() {
            return Err(format!("the header {name:?} cannot be changed in this way"));
        }
    }
    Ok(changes.clone())
}

fn checked_target(target: &Target, matchers: &[Matcher]) -> Result<Target, String> {
    let new = &target.path;
    if new.replace_prefix_match.is_some() && !matchers.iter().all(|own| matches!(own.path, Test::Segments(_))) {
        return Err("replacePrefixMatch needs matches of the type PathPrefix".into());
    }
    let is_path = |path: &Text| !path.contains(['?', '#']) && format!("/{path}").parse::<PathAndQuery>().is_ok();
    let is_valid = new.replace_full_path.iter().chain(&new.replace_prefix_match).all(is_path)
        && target.hostname.iter().all(|host| host.parse::<Authority>().is_ok());
    is_valid.then(|| target.clone()).ok_or_else(|| "the new hostname or path cannot be part of a URL".into())
}

fn read_filters(filters: &[FilterSpec], matchers: &[Matcher]) -> Result<Vec<Filter>, String> {
    let read = |filter: &FilterSpec| {
        let headers = |changes: &Option<_>| changes.as_ref().map(checked_changes);
        let target = |target: &Option<_>| target.as_ref().map(|target| checked_target(target, matchers));
        let read = match &*filter.r#type {
            "RequestHeaderModifier" => {
                headers(&filter.request_header_modifier).map(|own| own.map(Filter::RequestHeaders))
            }
            "ResponseHeaderModifier" => {
                headers(&filter.response_header_modifier).map(|own| own.map(Filter::ResponseHeaders))
            }
            "RequestRedirect" => target(&filter.request_redirect).map(|own| own.map(Filter::Redirect)),
            "URLRewrite" => target(&filter.url_rewrite).map(|own| own.map(Filter::Rewrite)),
            other => return Err(format!("muster has no {other} filter")),
        };
        read.unwrap_or_else(|| Err(format!("the {} filter lacks its settings", filter.r#type)))
    };
    filters.iter().filter(|filter| !is_mirror(filter)).map(read).collect()
}

/// The one filter that can be skipped without harm to the request.
fn is_mirror(filter: &FilterSpec) -> bool {
    filter.r#type == "RequestMirror"
}

/// Reads `1m30s`. Zero means no limit.
fn duration(text: &str) -> Option<Duration> {
    let numbers = text.split(char::is_alphabetic).filter_map(|number| number.parse::<u32>().ok());
    let units = text.split(char::is_numeric).filter(|unit| !unit.is_empty()).map(|unit| match unit {
        "h" => 3_600_000,
        "m" => 60_000,
        "s" => 1000,
        _ => 1,
    });
    let sum: Duration = numbers.zip(units).map(|(number, unit)| Duration::from_millis(unit) * number).sum();
    Some(sum).filter(|sum| !sum.is_zero())
}

/// The hosts that both patterns fit: `*.test` and `shop.test` give `shop.test`.
fn narrower<'a>(one: &'a str, other: &'a str) -> Option<&'a str> {
    let covers = |wide: &str, narrow: &str| {
        wide.is_empty() || wide == narrow || wide.strip_prefix('*').is_some_and(|suffix| narrow.ends_with(suffix))
    };
    covers(one, other).then_some(other).or(covers(other, one).then_some(one))
}

impl Resolution {
    pub(crate) fn add_route(&mut self, state: &State, object: &Ref) {
        let wanted: &Spec = object.spec();
        let mut route = Route { object: object.clone(), parents: Vec::new(), references: Ok(()), support: Ok(()) };
        let (mut attached, mut places) = (BTreeSet::new(), BTreeSet::new());
        for reference in &wanted.parent_refs {
            let parent = Parent::deserialize(reference).unwrap_or_default();
            let key = parent.gateway.key(Resource::Gateways, object);
            let index = self.gateways.iter().position(|gateway| gateway.object.key == key);
            if let Some(index) = index.filter(|_| parent.gateway.is(GROUP, "Gateway")) {
                let listeners = self.attach(state, object, index, &parent, &mut places);
                attached.extend(listeners.iter().flatten().map(|listener| (index, *listener)));
                route.parents.push((reference.clone(), listeners.map(drop)));
            }
        }
        for (gateway, listener) in attached {
            self.gateways[gateway].listeners[listener].routes += 1;
        }
        if !route.parents.is_empty() {
            let rules = wanted.rules.iter().enumerate();
            let rules: Vec<_> =
                rules.flat_map(|(index, rule)| self.read_rule(state, &mut route, index, rule)).collect();
            places.into_iter().for_each(|(port, host)| self.add_rules(port, &host, &rules));
        }
        self.routes.push(route);
    }

    /// Gives the listeners that take the route, and adds the ports and hosts on which it is served to `places`.
    fn attach(
        &mut self,
        state: &State,
        route: &Object,
        index: usize,
        parent: &Parent,
        places: &mut BTreeSet<(u16, Text)>,
    ) -> Verdict<Vec<usize>> {
        let gateway = self.gateways[index].object.clone();
        let mut listeners: Vec<_> = listeners_of(&gateway).iter().enumerate().collect();
        let mut keep = |test: &mut dyn FnMut(usize) -> bool, reason, message: &str| {
            listeners.retain(|(number, _)| test(*number));
            if listeners.is_empty() {
                fault(reason, message)
            } else {
                Ok(Vec::from_iter(listeners.iter().map(|own| own.0)))
            }
        };
        let all = listeners_of(&gateway);
        let mut is_named = |at: usize| {
            parent.section_name.as_ref().is_none_or(|name| *name == all[at].name)
                && parent.port.is_none_or(|port| port == all[at].port)
        };
        keep(&mut is_named, "NoMatchingParent", "the Gateway has no listener of this name or port")?;
        let mut admits = |at: usize| self.admits(state, &gateway, &all[at], route);
        keep(&mut admits, "NotAllowedByListeners", "no listener's allowedRoutes admit this route")?;
        let hostnames = &route.spec::<Spec>().hostnames;
        let mut shares_host = |at: usize| {
            let own = hostnames.iter().map(|host| &**host).chain(hostnames.is_empty().then_some(""));
            let hosts: Vec<_> = own.filter_map(|host| narrower(host, &all[at].hostname)).collect();
            if self.gateways[index].listeners[at].is_served {
                places.extend(hosts.iter().map(|host| (all[at].port, Text::new(host))));
            }
            !hosts.is_empty()
        };
        keep(&mut shares_host, "NoMatchingListenerHostname", "no listener's hostname fits one of the route's")
    }

    /// A rule that cannot be carried out as written still takes its requests, and answers 500: it may be a guard.
    fn read_rule(&mut self, state: &State, route: &mut Route, index: usize, wanted: &RuleSpec) -> Vec<Rule> {
        let mut note = |what: &str| {
            route.support = route.support.clone().and(fault("UnsupportedValue", format!("spec.rules[{index}] {what}")));
        };
        let matchers =
            wanted.matches.iter().map(MatchSpec::read).chain(wanted.matches.is_empty().then(|| Ok(Matcher::default())));
        let matchers = match matchers.collect::<Result<Vec<_>, _>>() {
            Ok(matchers) => matchers,
            Err(why) => {
                note(&format!("is dropped: {why}"));
                return Vec::new();
            }
        };
        let mut all_filters = wanted.backend_refs.iter().flat_map(|backend| &backend.filters).chain(&wanted.filters);
        let read = || {
            let mut backends = Vec::new();
            for backend in &wanted.backend_refs {
                let pool = self.backend_pool(state, &route.object, backend);
                route.references = route.references.clone().and(pool.clone().map(drop));
                let filters = read_filters(&backend.filters, &matchers)?;
                backends.push(Backend { pool: pool.ok(), weight: backend.weight.unwrap_or(1), filters });
            }
            let timeout = wanted.timeouts.values().filter_map(|text| duration(text)).min();
            Ok(Rule { filters: read_filters(&wanted.filters, &matchers)?, backends, timeout, ..Rule::default() })
        };
        let rule = { read }().unwrap_or_else(|why: String| {
            note(&format!("answers 500: {why}"));
            Rule::default()
        });
        if all_filters.any(is_mirror) || wanted.retry.is_some() || wanted.session_persistence.is_some() {
            note("is served without RequestMirror, retry and sessionPersistence, which muster lacks");
        }
        matchers.into_iter().map(|matcher| Rule { matcher, ..rule.clone() }).collect()
    }

    fn backend_pool(&mut self, state: &State, route: &Object, backend: &BackendSpec) -> Verdict<Text> {
        if !backend.service.is("", "Service") {
            return fault("InvalidKind", format!("the backend {} is not a Service", backend.service.name));
        }
        let key = backend.service.permitted(state, route, "Service", Resource::Services)?;
        self.pool(state, key, &IntOrString::Int(backend.port))
    }
}
