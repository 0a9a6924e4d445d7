//! GatewayClasses, and the listeners of Gateways.

use muster_model::{Key, Object, Ref, Resource, Selector, State, Text};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::resolution::{Reference, Resolution, Verdict, fault, oldest_first};
use crate::{Certificate, GATEWAY_CONTROLLER, GROUP};

/// A class's spec, or a Gateway's `infrastructure`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Class {
    controller_name: Text,
    parameters_ref: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    gateway_class_name: Text,
    listeners: Vec<ListenerSpec>,
    addresses: Vec<IgnoredAny>,
    infrastructure: Class,
    tls: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ListenerSpec {
    pub name: Text,
    pub hostname: Text,
    pub port: u16,
    protocol: Text,
    tls: Tls,
    allowed_routes: AllowedRoutes,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tls {
    mode: Text,
    certificate_refs: Vec<Reference>,
    options: std::collections::BTreeMap<Text, IgnoredAny>,
    frontend_validation: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AllowedRoutes {
    namespaces: Namespaces,
    kinds: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Namespaces {
    from: Text,
    selector: Option<Selector>,
}

pub(crate) struct Gateway {
    pub object: Ref,
    pub accepted: Verdict,
    /// One for each listener of the spec.
    pub listeners: Vec<ListenerState>,
}

pub(crate) struct ListenerState {
    pub accepted: Verdict,
    pub conflict: Verdict,
    pub references: Verdict,
    pub is_served: bool,
    pub routes: usize,
}

pub(crate) fn listeners_of(gateway: &Object) -> &[ListenerSpec] {
    &gateway.spec::<Spec>().listeners
}

impl Class {
    fn check(&self) -> Verdict {
        self.parameters_ref.map_or(Ok(()), |_| fault("InvalidParameters", "muster takes no parametersRef"))
    }
}

impl Spec {
    fn check(&self) -> Verdict {
        if !self.addresses.is_empty() {
            return fault("UnsupportedAddress", "a Gateway has the addresses of the nodes; remove spec.addresses");
        }
        if self.tls.is_some() {
            return fault("Invalid", "muster does not support spec.tls");
        }
        self.infrastructure.check()
    }
}

impl ListenerSpec {
    fn is_tls(&self) -> bool {
        self.protocol == "HTTPS"
    }

    fn is_http(&self) -> bool {
        self.is_tls() || self.protocol == "HTTP"
    }

    pub fn takes_http_routes(&self) -> bool {
        let kinds = &self.allowed_routes.kinds;
        self.is_http() && (kinds.is_empty() || kinds.iter().any(|kind| kind.is(GROUP, "HTTPRoute")))
    }

    fn check(&self) -> Verdict {
        if !self.is_http() || self.tls.mode == "Passthrough" {
            return fault("UnsupportedProtocol", "muster serves HTTP, and HTTPS that it terminates");
        }
        if self.tls.frontend_validation.is_some() || !self.tls.options.is_empty() {
            return fault("UnsupportedValue", "muster supports neither tls.options nor tls.frontendValidation");
        }
        Ok(())
    }

    fn conflict(&self, siblings: &[ListenerSpec]) -> Verdict {
        for other in
            siblings.iter().filter(|other| other.port == self.port && other.name != self.name && other.is_http())
        {
            if other.protocol != self.protocol {
                return fault(
                    "ProtocolConflict",
                    format!("the listener {} has this port for {}", other.name, other.protocol),
                );
            }
            if other.hostname == self.hostname {
                return fault("HostnameConflict", format!("the listener {} has this port and hostname", other.name));
            }
        }
        Ok(())
    }
}

impl Resolution {
    pub(crate) fn add_gateways(&mut self, state: &State) {
        let classes = state.all(Resource::GatewayClasses);
        let classes = classes.filter(|class| class.spec::<Class>().controller_name == GATEWAY_CONTROLLER);
        self.classes = classes.map(|class| (class.clone(), class.spec::<Class>().check())).collect();
        for object in oldest_first(state, Resource::Gateways) {
            let wanted: &Spec = object.spec();
            let Some((_, class)) = self.classes.iter().find(|(class, _)| class.name() == wanted.gateway_class_name)
            else {
                continue;
            };
            let accepted = class.clone().and(wanted.check());
            let listeners =
                wanted.listeners.iter().map(|own| self.add_listener(state, object, own, &accepted)).collect();
            self.gateways.push(Gateway { object: object.clone(), accepted, listeners });
        }
    }

    fn add_listener(
        &mut self,
        state: &State,
        gateway: &Object,
        wanted: &ListenerSpec,
        parent: &Verdict,
    ) -> ListenerState {
        let (accepted, mut conflict) = (wanted.check(), wanted.conflict(listeners_of(gateway)));
        let certificate = wanted.is_tls().then(|| self.certificate_of(state, gateway, &wanted.tls)).transpose();
        let mut is_served = false;
        if let (Ok(()), Ok(()), Ok(()), Ok(certificate)) = (parent, &accepted, &conflict, &certificate) {
            match self.listener(wanted.port, wanted.is_tls()) {
                Some(listener) => {
                    is_served = true;
                    if let Some(certificate) = certificate {
                        listener.certificates.entry(wanted.hostname.clone()).or_insert_with(|| certificate.clone());
                    }
                }
                None => conflict = fault("ProtocolConflict", "an older Gateway has this port for another protocol"),
            }
        }
        let mut references = certificate.map(drop);
        if wanted.allowed_routes.kinds.iter().any(|kind| !kind.is(GROUP, "HTTPRoute")) {
            references = references.and(fault("InvalidRouteKinds", "muster serves only HTTPRoutes"));
        }
        ListenerState { accepted, conflict, references, is_served, routes: 0 }
    }

    fn certificate_of(&mut self, state: &State, gateway: &Object, tls: &Tls) -> Verdict<Certificate> {
        match &tls.certificate_refs[..] {
            [secret] if secret.is("", "Secret") => {
                self.certificate(state, &secret.permitted(state, gateway, "Secret", Resource::Secrets)?)
            }
            _ => fault("InvalidCertificateRef", "tls.certificateRefs must name exactly one Secret"),
        }
    }

    pub(crate) fn admits(&mut self, state: &State, gateway: &Object, listener: &ListenerSpec, route: &Object) -> bool {
        let Namespaces { from, selector } = &listener.allowed_routes.namespaces;
        listener.takes_http_routes()
            && match &**from {
                "All" => true,
                "Selector" => {
                    let namespace = self.read(state, &Key::new(Resource::Namespaces, "", route.namespace()));
                    selector.as_ref().zip(namespace).is_some_and(|(selector, own)| selector.matches(&own.meta.labels))
                }
                _ => gateway.namespace() == route.namespace(),
            }
    }
}
