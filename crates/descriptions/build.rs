//! Takes the descriptions out of k8s-openapi, which is far too large to be linked into muster.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use flate2::Compression;
use flate2::write::DeflateEncoder;
use k8s_openapi::api::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions;
use k8s_openapi::apimachinery::pkg::apis::meta;
use k8s_openapi::schemars::SchemaGenerator;
use serde_json::Value;

/// Each type brings along those that it contains.
macro_rules! definitions {
    ($($group:ident $version:ident: $($kind:ident)+;)+) => {{
        let mut generator = SchemaGenerator::default();
        $($(generator.subschema_for::<$group::$version::$kind>();)+)+
        generator.take_definitions(false)
    }};
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let definitions = definitions! {
        admissionregistration v1: MutatingWebhookConfiguration ValidatingWebhookConfiguration;
        admissionregistration v1: ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding;
        apiextensions v1: CustomResourceDefinition;
        apps v1: ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet;
        authentication v1: SelfSubjectReview TokenRequest TokenReview;
        authorization v1: LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview;
        autoscaling v1: HorizontalPodAutoscaler Scale;
        autoscaling v2: HorizontalPodAutoscaler;
        batch v1: CronJob Job;
        certificates v1: CertificateSigningRequest;
        coordination v1: Lease;
        core v1: Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume;
        core v1: PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount;
        discovery v1: EndpointSlice;
        events v1: Event;
        flowcontrol v1: FlowSchema PriorityLevelConfiguration;
        meta v1: DeleteOptions ListMeta Status;
        networking v1: IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR;
        node v1: RuntimeClass;
        policy v1: Eviction PodDisruptionBudget;
        rbac v1: ClusterRole ClusterRoleBinding Role RoleBinding;
        scheduling v1: PriorityClass;
        storage v1: CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment VolumeAttributesClass;
    };
    let texts = |definition: &Value| -> Value {
        let fields = definition["properties"].as_object().into_iter().flatten().map(|(name, it)| (name.as_str(), it));
        fields.chain([("", definition)]).map(|(name, schema)| (name, schema["description"].clone())).collect()
    };
    let descriptions: Value = definitions.iter().map(|(name, definition)| (name, texts(definition))).collect();

    let mut deflated = DeflateEncoder::new(Vec::new(), Compression::best());
    serde_json::to_writer(&mut deflated, &descriptions)?;
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptions.deflate"), deflated.finish()?)?)
}
