use clap::Parser;
use muster_rehearse::{BadInput, Before, Manifest, Options, Report};
use muster_schema::decode;
use serde_json::{Value, json};

struct Written(&'static str, Value);

impl Manifest for Written {
    fn value(&self) -> &Value {
        &self.1
    }

    fn file(&self) -> &str {
        self.0
    }

    fn line(&self, _field: &str) -> usize {
        1
    }
}

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

fn options(flags: &str) -> Options {
    Flags::parse_from(["rehearse"].into_iter().chain(flags.split_whitespace())).options
}

pub fn yaml(text: &str) -> Value {
    decode::body("application/yaml", text.as_bytes()).unwrap()
}

fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            more.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, more) => *base = more,
    }
}

pub fn object(api_version: &str, kind: &str, rest: &str) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "web"}});
    merge(&mut object, yaml(rest));
    object
}

/// A change of a sound workload's image. The arguments of its methods are YAML that is merged in.
#[derive(Clone)]
pub struct Change {
    workload: Value,
    pub old: Vec<Value>,
    pub new: Vec<Value>,
    pub keeps_image: bool,
}

pub fn change(kind: &str) -> Change {
    let template = "{metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: 'shop:1',
        readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}}]}}";
    let workload =
        object("apps/v1", kind, &format!("spec: {{selector: {{matchLabels: {{app: web}}}}, template: {template}}}"));
    Change { workload, old: Vec::new(), new: Vec::new(), keeps_image: false }
}

pub fn deployment(replicas: i64) -> Change {
    change("Deployment").spec(&format!("replicas: {replicas}"))
}

impl Change {
    fn at(mut self, pointer: &str, more: &str) -> Self {
        merge(self.workload.pointer_mut(pointer).unwrap(), yaml(more));
        self
    }

    pub fn annotated(self, annotations: &str) -> Self {
        self.at("/metadata", &format!("annotations: {{{annotations}}}"))
    }

    pub fn spec(self, more: &str) -> Self {
        self.at("/spec", more)
    }

    pub fn pod(self, more: &str) -> Self {
        self.at("/spec/template/spec", more)
    }

    pub fn container(self, more: &str) -> Self {
        self.at("/spec/template/spec/containers/0", more)
    }

    pub fn beside(mut self, object: Value) -> Self {
        self.old.push(object);
        self
    }

    /// `spec` is merged into the new version only.
    pub fn attempt(&self, spec: &str, flags: &str) -> Result<Report, BadInput> {
        let next = self.clone().spec(spec).container(if self.keeps_image { "{}" } else { "image: 'shop:2'" });
        let sets = [("old.yaml", &self.old, &self.workload), ("new.yaml", &self.new, &next.workload)];
        let sets = sets.map(|(file, rest, workload)| {
            Vec::from_iter(rest.iter().chain([workload]).map(|own| Written(file, own.clone())))
        });
        let [old, new] = sets.each_ref().map(|set| Vec::from_iter(set.iter().map(|own| own as &dyn Manifest)));
        muster_rehearse::rehearse(&Before::Manifests(&old), &new, "default", &options(flags))
    }

    pub fn install(&self, flags: &str) -> Report {
        let new = Written("new.yaml", self.workload.clone());
        muster_rehearse::rehearse(&Before::Nothing, &[&new], "default", &options(flags)).unwrap()
    }

    pub fn report(&self, flags: &str) -> Value {
        json!(self.attempt("{}", flags).unwrap())
    }

    pub fn codes(&self, flags: &str) -> String {
        codes(&self.attempt("{}", flags).unwrap())
    }
}

pub fn codes(report: &Report) -> String {
    Vec::from_iter(report.findings.iter().map(|finding| finding.code)).join(" ")
}
