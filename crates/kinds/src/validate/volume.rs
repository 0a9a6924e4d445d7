//! A pod's volumes, and the storage sources that PersistentVolumes share with them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::container::{field_reference, resource_reference};
use super::{Field, meta, storage};
use crate::json::Read;
use crate::syntax;

/// Of two sources in one volume, the later in this list is the one refused.
const SOURCES: &str = "emptyDir hostPath gitRepo gcePersistentDisk awsElasticBlockStore secret nfs iscsi glusterfs \
    flocker persistentVolumeClaim rbd cinder cephfs quobyte downwardAPI fc flexVolume configMap azureFile \
    vsphereVolume photonPersistentDisk portworxVolume azureDisk storageos projected scaleIO local csi ephemeral";

/// Gives the volumes without a fault, by name.
pub fn volumes<'a>(volumes: Field<'a>) -> BTreeMap<&'a str, &'a Value> {
    let mut sound = BTreeMap::new();
    for volume in volumes.items() {
        let name = volume.at("name");
        if volume.passes(|volume| {
            name.required().is(syntax::label);
            if sound.contains_key(name.text()) {
                name.duplicate();
            }
            if let Some((kind, source)) = only_source(volume) {
                pod_source(
                    kind,
                    if kind == "gcePersistentDisk" { volume.renamed(kind, "persistentDisk") } else { source },
                );
            }
        }) {
            sound.insert(name.text(), volume.value);
        }
    }
    sound
}

pub fn only_source<'a>(holder: Field<'a>) -> Option<(&'a str, Field<'a>)> {
    let mut objects = holder
        .value
        .entries()
        .filter(|(key, value)| value.is_object() && !matches!(*key, "capacity" | "claimRef" | "nodeAffinity"));
    match (objects.next(), objects.next()) {
        (None, _) => {
            holder.missing("must specify a volume type");
            None
        }
        (Some((kind, _)), None) => Some((kind, holder.at(kind))),
        _ => holder.first_of(&SOURCES.split(' ').collect::<Vec<_>>(), "volume type"),
    }
}

fn mode(mode: Field) {
    mode.must((0..=0o777).contains(&mode.int()), "must be a number between 0 and 0777 (octal), both inclusive");
}

fn pod_source(kind: &str, source: Field) {
    mode(source.at("defaultMode"));
    match kind {
        "emptyDir" if source.value["sizeLimit"].text().starts_with('-') => {
            source.at("sizeLimit").refuse("SizeLimit field must be a valid resource quantity");
        }
        "secret" => keys(source.requires(&["secretName"])),
        "configMap" => keys(source.requires(&["name"])),
        "downwardAPI" => source.at("items").items().for_each(|file| pod_file(source.holding(file))),
        "projected" => projected(source),
        "persistentVolumeClaim" => _ = source.at("claimName").required(),
        "gitRepo" => _ = source.requires(&["repository"]).at("directory").is(syntax::inner_path),
        "csi" => {
            source.at("driver").required().is(syntax::driver_name);
            source
                .at("nodePublishSecretRef")
                .if_set(|secret| _ = source.holding(secret.requires(&["name"])).at("name").is(syntax::subdomain));
        }
        "ephemeral" => source.at("volumeClaimTemplate").needed().if_set(|template| {
            let metadata = template.at("metadata");
            meta::labels(metadata.at("labels"));
            meta::annotations(metadata.at("annotations"));
            for (key, _) in metadata.value.entries().filter(|(key, _)| !matches!(*key, "labels" | "annotations")) {
                metadata.at(key).forbidden("cannot be set");
            }
            storage::claim_spec(template.at("spec"));
        }),
        _ => storage_source(kind, source),
    }
}

fn keys(source: Field) {
    for item in source.at("items").items() {
        item.at("key").required();
        item.at("path").required().is(syntax::projected_path);
        mode(item.at("mode"));
    }
}

fn pod_file(file: Field) {
    const FIELDS: &[&str] =
        &["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];
    file.at("path").required().is(syntax::projected_path);
    mode(file.at("mode"));
    match (file.at("fieldRef").present(), file.at("resourceFieldRef").present()) {
        (Some(reference), other) => {
            field_reference(reference, FIELDS);
            file.must(other.is_none(), "fieldRef and resourceFieldRef can not be specified simultaneously");
        }
        (None, Some(reference)) if reference.has("containerName") => resource_reference(reference),
        (None, Some(reference)) => reference.at("containerName").missing(""),
        (None, None) => file.missing("one of fieldRef and resourceFieldRef is required"),
    }
}

fn projected(volume: Field) {
    let mut paths = BTreeSet::new();
    for source in volume.at("sources").items() {
        for (kind, projection) in source.value.entries().map(|(kind, _)| (kind, source.at(kind))) {
            match kind {
                "downwardAPI" => projection.at("items").items().for_each(|file| pod_file(projection.holding(file))),
                "serviceAccountToken" => {
                    projection.at("expirationSeconds").between(600, 1 << 32);
                    volume.holding(projection).at("path").required().is(syntax::projected_path);
                }
                _ => keys(projection.requires(&["name"])),
            }
            for path in projection.value["items"].list().iter().map(|item| item["path"].text()) {
                volume.must(path.is_empty() || paths.insert(path), "conflicting duplicate paths");
            }
        }
        if source.value.entries().count() > 1 {
            source.refuse("may not specify more than 1 volume type per source");
        }
    }
}

fn required_keys(kind: &str) -> &'static [&'static str] {
    match kind {
        "awsElasticBlockStore" | "cinder" | "portworxVolume" => &["volumeID"],
        "azureDisk" => &["diskName", "diskURI"],
        "azureFile" => &["secretName", "shareName"],
        "cephfs" => &["monitors"],
        "flexVolume" => &["driver"],
        "gcePersistentDisk" => &["pdName"],
        "glusterfs" => &["endpoints", "path"],
        "hostPath" | "local" => &["path"],
        "iscsi" => &["targetPortal", "iqn"],
        "nfs" => &["server", "path"],
        "photonPersistentDisk" => &["pdID"],
        "quobyte" => &["registry", "volume"],
        "rbd" => &["monitors", "image"],
        "scaleIO" => &["gateway", "system", "volumeName"],
        "storageos" => &["volumeName"],
        "vsphereVolume" => &["volumePath"],
        _ => &[],
    }
}

pub fn storage_source(kind: &str, source: Field) {
    const HOST_PATH_TYPES: &[&str] =
        &["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];
    source.requires(required_keys(kind));
    source.at("lun").between(0, 255);
    source.at("partition").between(0, 255);
    match kind {
        "hostPath" | "local" if source.at("path").is(syntax::no_backsteps).optional().is_set() => {
            source.at("type").one_of(HOST_PATH_TYPES);
        }
        "nfs" => _ = source.at("path").is(syntax::absolute_path),
        "iscsi" => {
            for name in [source.at("iqn").optional(), source.renamed("initiatorName", "initiatorname")] {
                name.is(|name| {
                    let known = ["iqn.", "eui.", "naa."].iter().any(|start| name.starts_with(start));
                    (!known).then_some("must be valid format starting with iqn, eui, or naa")
                });
            }
            if source.has("chapAuthDiscovery") || source.has("chapAuthSession") {
                source.at("secretRef").needed();
            }
        }
        "fc" => match (source.has("targetWWNs"), source.has("wwids")) {
            (false, false) => source.at("targetWWNs").missing("must specify either targetWWNs or wwids, but not both"),
            (true, true) => source.at("targetWWNs").invalid("targetWWNs and wwids can not be specified simultaneously"),
            (true, false) => _ = source.at("lun").needed(),
            (false, true) => {}
        },
        "flocker" if !source.has("datasetName") && !source.has("datasetUUID") => {
            source.missing("one of datasetName and datasetUUID is required");
        }
        "azureDisk" => {
            source.at("cachingMode").one_of(&["None", "ReadOnly", "ReadWrite"]);
            let start = match source.at("kind").one_of(&["Dedicated", "Managed", "Shared"]).text() {
                "Managed" => "/subscriptions/",
                _ => "https://",
            };
            let uri = source.at("diskURI");
            uri.must(uri.text().starts_with(start), format_args!("must start with {start}"));
        }
        "quobyte" => {
            let registry = source.at("registry");
            let paired = registry.text().split(',').all(|pair| pair.contains(':'));
            registry.must(paired, "must be a host:port pair or multiple pairs separated by commas");
            source.at("tenant").at_most_bytes(64);
        }
        "storageos" => {
            source.at("volumeName").is(syntax::label);
            source.at("volumeNamespace").is(syntax::label);
            source.at("secretRef").requires(&["name"]);
        }
        "cinder" => _ = source.at("secretRef").requires(&["name"]),
        _ => {}
    }
}
