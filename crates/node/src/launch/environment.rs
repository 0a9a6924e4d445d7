//! A container's environment variables, and the `$(NAME)` references to them.

use std::collections::BTreeMap;

use muster_model::{Object, Resource, Text};
use serde::Deserialize;

use super::fields::{FieldRef, ResourceFieldRef};
use super::sources::{Entries, Store};
use super::{Container, Manifest, Site};

/// More than Linux lets a program start with. Without a bound, 40 variables that each double the last fill any memory.
const MOST_BYTES: usize = 8 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct EnvVar {
    name: String,
    value: String,
    value_from: Option<ValueFrom>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ValueFrom {
    field_ref: Option<FieldRef>,
    resource_field_ref: Option<ResourceFieldRef>,
    config_map_key_ref: Option<Reference>,
    secret_key_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct EnvFrom {
    prefix: String,
    config_map_ref: Option<Reference>,
    secret_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    name: Text,
    key: Text,
    optional: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Service {
    #[serde(rename = "clusterIP")]
    cluster_ip: Text,
    ports: Vec<ServicePort>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServicePort {
    name: Text,
    port: i64,
    protocol: Text,
}

fn either<'a>(config_map: &'a Option<Reference>, secret: &'a Option<Reference>) -> Option<(Store, &'a Reference)> {
    config_map.as_ref().map(|own| (Store::ConfigMap, own)).or(secret.as_ref().map(|own| (Store::Secret, own)))
}

impl Container {
    pub(super) fn references(&self) -> impl Iterator<Item = (Resource, &Text)> {
        let whole = self.env_from.iter().filter_map(|from| either(&from.config_map_ref, &from.secret_ref));
        let sources = self.env.iter().filter_map(|variable| variable.value_from.as_ref());
        let keys = sources.filter_map(|from| either(&from.config_map_key_ref, &from.secret_key_ref));
        whole.chain(keys).map(|(store, reference)| (store.resource(), &reference.name))
    }
}

#[derive(Default)]
pub struct Environment {
    variables: BTreeMap<String, String>,
    bytes: usize,
}

impl Environment {
    /// Service variables, then `envFrom`, then `env`: the later wins, and may refer to the earlier.
    pub fn of(manifest: &Manifest, container: &Container, site: Site) -> Result<Self, String> {
        let mut environment = Self::default();
        let api = site.state.find(Resource::Services, "default", "kubernetes");
        let linked = site.state.in_namespace(Resource::Services, site.pod.namespace());
        for service in api.into_iter().chain(linked.take_while(|_| manifest.enable_service_links != Some(false))) {
            environment.variables.extend(service_variables(service));
        }
        for from in &container.env_from {
            let Some((store, reference)) = either(&from.config_map_ref, &from.secret_ref) else { continue };
            for (key, value) in store.read(site, &reference.name, reference.optional, false)? {
                environment.set(format!("{}{key}", from.prefix), String::from_utf8_lossy(&value).into())?;
            }
        }
        let mut opened: BTreeMap<(Resource, &Text), Entries> = BTreeMap::new();
        for variable in &container.env {
            let value = match &variable.value_from {
                None => environment.expand(&variable.value)?,
                Some(ValueFrom { field_ref: Some(field), .. }) => field.read(manifest, site)?,
                Some(ValueFrom { resource_field_ref: Some(field), .. }) => field.read(&container.name, site)?,
                Some(from) => {
                    let (store, Reference { name, key, optional }) =
                        either(&from.config_map_key_ref, &from.secret_key_ref)
                            .ok_or_else(|| format!("the source of the variable {} is not supported", variable.name))?;
                    let id = (store.resource(), name);
                    if opened.get(&id).is_none_or(Entries::is_empty) {
                        opened.insert(id.clone(), store.read(site, name, *optional, false)?);
                    }
                    match opened[&id].get(key) {
                        Some(value) => String::from_utf8_lossy(value).into(),
                        None if *optional => continue,
                        None => {
                            return Err(format!(
                                "couldn't find key {key} in {} {}/{name}",
                                store.kind(),
                                site.pod.namespace()
                            ));
                        }
                    }
                }
            };
            environment.set(variable.name.clone(), value)?;
        }
        Ok(environment)
    }

    fn set(&mut self, name: String, value: String) -> Result<(), String> {
        self.spend(name.len() + value.len())?;
        self.variables.insert(name, value);
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes = self.bytes.saturating_add(bytes);
        match self.bytes <= MOST_BYTES {
            true => Ok(()),
            false => Err(format!("the environment and the arguments take more than {} MiB", MOST_BYTES >> 20)),
        }
    }

    /// `$$` is a dollar sign, and a reference to an unknown variable stays as it is.
    pub fn expand(&mut self, text: &str) -> Result<String, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        let mut may_close = true;
        while let Some((before, after)) = rest.split_once('$') {
            expanded.push_str(before);
            let opened = after.strip_prefix('(').filter(|_| may_close);
            let reference = opened.and_then(|inner| inner.split_once(')'));
            may_close &= opened.is_none() || reference.is_some();
            rest = match reference {
                Some((name, tail)) => {
                    self.spend(self.variables.get(name).map_or(0, String::len))?;
                    match self.variables.get(name) {
                        Some(value) => expanded.push_str(value),
                        None => expanded.extend(["$(", name, ")"]),
                    }
                    tail
                }
                None => {
                    expanded.push('$');
                    after.strip_prefix('$').unwrap_or(after)
                }
            };
        }
        Ok(expanded + rest)
    }

    /// For `subPathExpr`, where a variable without a value would make pods share a folder.
    pub fn expand_path(&mut self, text: &str) -> Result<String, String> {
        let mut names = text.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        match names.find(|name| self.variables.get(*name).is_none_or(String::is_empty)) {
            Some(name) => Err(format!("missing value for {name} in subPathExpr")),
            None => self.expand(text),
        }
    }

    pub fn expand_all(&mut self, words: &[String]) -> Result<Vec<String>, String> {
        words.iter().map(|word| self.expand(word)).collect()
    }

    pub fn into_pairs(self) -> Vec<(String, String)> {
        self.variables.into_iter().collect()
    }
}

/// The command of an exec probe may refer to the variables whose values stand in the manifest.
pub fn expand_literals(pod: &Object, container: usize, command: &[String]) -> Result<Vec<String>, String> {
    if !command.iter().any(|word| word.contains('$')) {
        return Ok(command.to_vec());
    }
    let manifest = Manifest::of(pod);
    let variables = manifest.containers().nth(container).into_iter().flat_map(|container| &container.env);
    let variables = variables.map(|variable| (variable.name.clone(), variable.value.clone())).collect();
    Environment { variables, bytes: 0 }.expand_all(command)
}

fn service_variables(service: &Object) -> Vec<(String, String)> {
    let Service { cluster_ip: ip, ports } = service.spec::<Service>();
    let Some(first) = ports.first().filter(|_| !matches!(ip.as_str(), "" | "None")) else { return Vec::new() };
    let shout = |name: &str| name.to_uppercase().replace('-', "_");
    let url = |port: &ServicePort| format!("{}://{ip}:{}", port.protocol.to_lowercase(), port.port);
    let name = shout(service.name());
    let mut variables = vec![
        (format!("{name}_SERVICE_HOST"), ip.to_string()),
        (format!("{name}_SERVICE_PORT"), first.port.to_string()),
        (format!("{name}_PORT"), url(first)),
    ];
    for port in ports {
        if !port.name.is_empty() {
            variables.push((format!("{name}_SERVICE_PORT_{}", shout(&port.name)), port.port.to_string()));
        }
        let link = format!("{name}_PORT_{}_{}", port.port, port.protocol);
        variables.extend([
            (format!("{link}_PROTO"), port.protocol.to_lowercase()),
            (format!("{link}_PORT"), port.port.to_string()),
            (format!("{link}_ADDR"), ip.to_string()),
            (link, url(port)),
        ]);
    }
    variables
}
