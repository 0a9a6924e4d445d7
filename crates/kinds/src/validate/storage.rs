//! PersistentVolumes, their claims, and the kinds of `storage.k8s.io`.

use std::collections::BTreeSet;

use super::{Field, meta, placement, volume};
use crate::json::{Edit, Read, same_except};
use crate::syntax;

fn access_modes(spec: Field) {
    let modes = spec.at("accessModes").required();
    for mode in modes.items() {
        modes.holding(mode).one_of(&["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"]);
    }
    if modes.value.lists("ReadWriteOncePod") && modes.value.texts().any(|mode| mode != "ReadWriteOncePod") {
        modes.refuse("may not use ReadWriteOncePod with other access modes");
    }
    spec.at("volumeMode").one_of(&["Block", "Filesystem"]);
    spec.at("storageClassName").optional().is(syntax::subdomain);
    spec.at("volumeAttributesClassName").optional().is(syntax::subdomain);
}

pub fn claim_spec(spec: Field) {
    access_modes(spec);
    meta::selector(spec.at("selector"));
    spec.at("resources").holding(spec.at("resources.requests")).key("storage").needed().positive_amount();
    let sources = ["dataSource", "dataSourceRef"].map(|key| spec.at(key).requires(&["name", "kind"]));
    for source in sources.into_iter().filter_map(Field::present) {
        let group = source.at("apiGroup").optional().is(syntax::subdomain);
        let known = group.is_set() || source.value["kind"] == "PersistentVolumeClaim";
        source.must(known, "must be 'PersistentVolumeClaim' when referencing the default apiGroup");
    }
    if let [Some(source), Some(reference)] = sources.map(Field::present) {
        spec.holding(source).must(source.value == reference.value, "must match dataSourceRef");
    }
}

pub fn claim(claim: Field) {
    let spec = claim.at("spec");
    claim_spec(spec);
    if !claim.is_update() {
        return;
    }
    let mut allowed = spec.old.clone();
    for key in ["volumeName", "storageClassName"] {
        allowed.fill(key, spec.value[key].clone());
    }
    let size = spec.at("resources.requests.storage");
    if claim.value.at("status.phase") == "Bound" {
        allowed.child("resources.requests").set("storage", size.value.clone());
        allowed.copy("volumeAttributesClassName", spec.value);
    }
    if allowed != *spec.value {
        spec.refuse(
            "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims",
        );
    }
    let wanted = size.value.quantity();
    if wanted < size.old.quantity()
        && wanted <= claim.old.at("status.capacity.storage").quantity().or(Some(Default::default()))
    {
        size.refuse("field can not be less than status.capacity");
    }
    spec.at("volumeMode").reported_at("volumeMode").immutable();
}

pub fn claim_status(claim: Field) {
    for (_, amount) in claim.at("status.capacity").entries() {
        amount.not_negative_amount();
    }
}

pub fn persistent_volume(volume: Field) {
    let spec = volume.at("spec");
    volume_spec(spec);
    let capacity = spec.at("capacity").required();
    if capacity.value.entries().map(|(name, _)| name).ne(["storage"]) {
        capacity.unsupported(&["storage"]);
    }
    capacity.key("storage").positive_amount();
    if !volume.is_update() {
        return;
    }
    const MUTABLE: &[&str] = &[
        "accessModes",
        "capacity",
        "claimRef",
        "mountOptions",
        "nodeAffinity",
        "persistentVolumeReclaimPolicy",
        "storageClassName",
        "volumeAttributesClassName",
        "volumeMode",
    ];
    if !same_except(spec.value, spec.old, MUTABLE) {
        spec.at("persistentvolumesource").refuse("spec.persistentvolumesource is immutable after creation");
    }
    spec.at("volumeMode").reported_at("volumeMode").immutable();
    if spec.old["nodeAffinity"].is_object() {
        spec.at("nodeAffinity").reported_at("nodeAffinity").immutable();
    }
}

fn volume_spec(spec: Field) {
    access_modes(spec);
    let policy = spec.at("persistentVolumeReclaimPolicy").one_of(&["Delete", "Recycle", "Retain"]);
    spec.at("nodeAffinity").if_set(|affinity| affinity.at("required").needed().if_set(placement::node_selector));
    let attributes = spec.at("volumeAttributesClassName");
    if attributes.is_set() || attributes.old.is_string() {
        attributes.required();
    }
    if attributes.is_set() && !spec.has("csi") {
        spec.at("csi").missing("has to be specified when using volumeAttributesClassName");
    }
    let Some((kind, source)) = volume::only_source(spec) else { return };
    volume::storage_source(kind, source);
    match kind {
        "local" if !spec.has("nodeAffinity") => spec.at("nodeAffinity").missing("Local volume requires node affinity"),
        "hostPath" if source.value["path"] == "/" && policy.text() == "Recycle" => {
            policy.refuse("may not be 'recycle' for a hostPath mount of '/'");
        }
        "csi" => {
            source.requires(&["volumeHandle"]).at("driver").required().is(syntax::driver_name);
            for (key, _) in
                source.value.entries().filter(|(key, _)| key.ends_with("SecretRef") && *key != "nodeStageSecretRef")
            {
                source.at(key).at("name").required().is(syntax::subdomain);
                source.at(key).at("namespace").required().is(syntax::label);
            }
        }
        _ => {}
    }
}

fn parameters(parameters: Field) {
    parameters.frozen("updates to parameters are forbidden.");
    parameters.must(parameters.value[""].is_null(), "field can not be empty.");
    let sizes = || parameters.value.entries().map(|(key, value)| key.len() + value.text().len());
    if sizes().count() > 512 || sizes().sum::<usize>() > 256 * 1024 {
        parameters.too_long(256 * 1024);
    }
}

pub fn class(class: Field) {
    class.at("provisioner").frozen("updates to provisioner are forbidden.").required().is(syntax::annotation_key);
    parameters(class.at("parameters"));
    class
        .at("reclaimPolicy")
        .frozen("updates to reclaimPolicy are forbidden.")
        .optional()
        .one_of(&["Delete", "Retain"]);
    class.at("volumeBindingMode").immutable().one_of(&["Immediate", "WaitForFirstConsumer"]);
    let mut seen = BTreeSet::new();
    for term in class.at("allowedTopologies").items() {
        let expressions = term.at("matchLabelExpressions").required().unique("key");
        for expression in expressions.items() {
            expression.at("key").is(syntax::qualified);
            expression.at("values").required().unique("");
        }
        if !seen.insert(term.value.to_string()) {
            expressions.duplicate();
        }
    }
}

pub fn attributes_class(class: Field) {
    class.at("driverName").frozen("updates to driverName are forbidden.").required().is(syntax::annotation_key);
    parameters(class.at("parameters"));
    class.at("parameters").required();
}

pub fn driver(driver: Field) {
    let spec = driver.at("spec");
    spec.renamed("attachRequired", "attachedRequired").immutable();
    spec.at("fsGroupPolicy").one_of(&["File", "None", "ReadWriteOnceWithFSType"]);
    spec.at("nodeAllocatableUpdatePeriodSeconds").at_least(10);
    let modes = spec.at("volumeLifecycleModes").immutable();
    for mode in modes.items() {
        modes.holding(mode).one_of(&["Persistent", "Ephemeral"]);
    }
    for request in spec.at("tokenRequests").unique("audience").items() {
        request.at("expirationSeconds").between(600, 1 << 32);
    }
}

pub fn csi_node(node: Field) {
    let drivers = node.at("spec.drivers").unique("name");
    let before = drivers.old.by_name();
    for driver in drivers.items() {
        let kept = before.get(driver.value["name"].text()).is_none_or(|before| *before == driver.value);
        drivers.holding(driver).must(kept, "field is immutable");
        driver.at("name").required().is(syntax::driver_name);
        let id = driver.at("nodeID").required();
        id.must(id.text().len() <= 256, "must be 256 characters or less");
        driver.at("allocatable.count").at_least(0);
        for key in driver.at("topologyKeys").items() {
            driver.holding(key).is(syntax::qualified);
        }
    }
}

pub fn capacity(capacity: Field) {
    meta::selector(capacity.at("nodeTopology").immutable());
    capacity.at("storageClassName").immutable().is(syntax::subdomain);
    capacity.at("capacity").not_negative_amount();
}

pub fn attachment(attachment: Field) {
    let spec = attachment.at("spec").immutable();
    spec.at("attacher").required().is(syntax::driver_name);
    spec.at("nodeName").is(syntax::subdomain);
    let source = spec.at("source");
    if source.value.entries().count() != 1 {
        return source.missing("must specify exactly one of inlineVolumeSpec and persistentVolumeName");
    }
    source.at("persistentVolumeName").is(syntax::subdomain);
    source.at("inlineVolumeSpec").if_set(volume_spec);
}
