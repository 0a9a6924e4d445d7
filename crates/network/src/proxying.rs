//! Works out what the proxy must be told, beside the rules.

use std::net::SocketAddrV4;

use muster_gateway::Resolution;
use muster_model::{Change, Resource, State};
use muster_proxy::Update;
use muster_services::split::Routing;
use muster_services::{Frontend, Protocol, Route, ServiceTable};

#[derive(Default)]
pub struct Proxying {
    /// `None` while outdated.
    gateways: Option<Resolution>,
    serials_are_current: bool,
    pub updates: Vec<Update>,
    /// Something has asked for the proxy, whose connections need rules of their own.
    pub is_needed: bool,
}

impl Proxying {
    pub fn notice(&mut self, change: &Change) {
        self.gateways.take_if(|gateways| gateways.is_outdated_by(change));
        self.serials_are_current &= *change.resource() != Resource::RolloutPolicies;
    }

    /// Call it before the Services are updated.
    pub fn resolve(&mut self, state: &State, services: &mut ServiceTable) {
        if self.gateways.is_none() {
            let gateways = self.gateways.insert(Resolution::of(state));
            services.pool(std::mem::take(&mut gateways.services));
            self.is_needed |= !gateways.listeners.is_empty();
            self.updates.push(Update::Listeners(std::mem::take(&mut gateways.listeners)));
        }
        self.updates.push(Update::Guarded(state.all(Resource::NetworkPolicies).next().is_some()));
    }

    /// Gives the proxy a route that asks for it, and returns the one that the rules get instead. Without backends
    /// the rules go on refusing.
    pub fn divert(&mut self, frontend: Frontend, route: Option<&Route>) -> Option<Route> {
        let proxied = route.filter(|route| route.http.is_some());
        if frontend.protocol == Protocol::Tcp {
            self.updates.push(Update::Frontend(SocketAddrV4::new(frontend.address, frontend.port), proxied.cloned()));
        }
        let sources = proxied.filter(|route| !route.backends.is_empty())?.sources.clone();
        self.is_needed = true;
        Some(Route {
            backends: [muster_proxy::Settings::default().service_address].into(),
            sources,
            ..Route::default()
        })
    }

    /// Call it once the rules are in force: the proxy's report of a serial speaks for both.
    pub fn confirm_serials(&mut self, state: &State) {
        if !std::mem::replace(&mut self.serials_are_current, true) {
            let policies = state.all(Resource::RolloutPolicies);
            let serials = policies.filter_map(|policy| Some((policy.meta.uid.clone(), Routing::of(policy)?.serial)));
            self.updates.push(Update::Serials(serials.collect()));
        }
    }
}
