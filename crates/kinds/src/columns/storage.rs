use super::*;

const STATUS: Spec = computed("Status", |object| {
    if is_deleting(object) { "Terminating" } else { object.at("status.phase").text() }.into()
});
const STORAGE_CLASS: Spec = computed("StorageClass", |object| {
    let annotated = object.at("metadata.annotations")["volume.beta.kubernetes.io/storage-class"].as_str();
    annotated.unwrap_or(object.at("spec.storageClassName").text()).into()
});
const ATTRIBUTES: Spec = text("VolumeAttributesClass", "spec.volumeAttributesClassName", UNSET);
const VOLUME_MODE: Spec = text("VolumeMode", "spec.volumeMode", UNSET).wide();

fn access_modes(modes: &Value) -> Value {
    let known =
        [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];
    joined(known.into_iter().filter(|(mode, _)| modes.lists(mode)).map(|(_, short)| short), ",").into()
}

pub const VOLUME: &[Spec] = &[
    NAME,
    text("Capacity", "spec.capacity.storage", "0"),
    computed("Access Modes", |volume| access_modes(volume.at("spec.accessModes"))),
    text("Reclaim Policy", "spec.persistentVolumeReclaimPolicy", ""),
    STATUS,
    computed("Claim", |volume| match volume.at("spec.claimRef") {
        Value::Null => "".into(),
        claim => format!("{}/{}", claim["namespace"].text(), claim["name"].text()).into(),
    }),
    STORAGE_CLASS,
    ATTRIBUTES,
    text("Reason", "status.reason", ""),
    AGE,
    VOLUME_MODE,
];

pub const CLAIM: &[Spec] = &[
    NAME,
    STATUS,
    text("Volume", "spec.volumeName", ""),
    computed("Capacity", |claim| {
        or(plain(claim.at("status.capacity.storage")), if claim.at("spec.volumeName").is_blank() { "" } else { "0" })
    }),
    computed("Access Modes", |claim| access_modes(claim.at("status.accessModes"))),
    STORAGE_CLASS,
    ATTRIBUTES,
    AGE,
    VOLUME_MODE,
];

pub const CLASS: &[Spec] = &[
    computed("Name", |class| {
        let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
        let default = marks.iter().any(|mark| class.at("metadata.annotations")[mark] == "true");
        format!("{}{}", class.at("metadata.name").text(), if default { " (default)" } else { "" }).into()
    }),
    text("Provisioner", "provisioner", ""),
    text("ReclaimPolicy", "reclaimPolicy", ""),
    text("VolumeBindingMode", "volumeBindingMode", ""),
    flag("AllowVolumeExpansion", "allowVolumeExpansion"),
    AGE,
];

pub const DRIVER: &[Spec] = &[
    NAME,
    flag("AttachRequired", "spec.attachRequired"),
    flag("PodInfoOnMount", "spec.podInfoOnMount"),
    flag("StorageCapacity", "spec.storageCapacity"),
    computed("TokenRequests", |driver| or(each(driver.at("spec.tokenRequests"), "audience"), UNSET)),
    flag("RequiresRepublish", "spec.requiresRepublish"),
    computed("Modes", |driver| or(joined(driver.at("spec.volumeLifecycleModes").texts(), ","), NONE)),
    AGE,
];

pub const CSI_NODE: &[Spec] = &[NAME, count("Drivers", "spec.drivers"), AGE];

pub const ATTACHMENT: &[Spec] = &[
    NAME,
    text("Attacher", "spec.attacher", ""),
    text("PV", "spec.source.persistentVolumeName", ""),
    text("Node", "spec.nodeName", ""),
    flag("Attached", "status.attached"),
    AGE,
];

pub const ATTRIBUTES_CLASS: &[Spec] = &[NAME, text("DriverName", "driverName", ""), AGE];
