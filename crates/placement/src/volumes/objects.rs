//! Projections of claims, volumes and classes.

use muster_model::{Key, Object, Quantity, Ref, Resource, Selector, State, Text};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::fit::NodeSelector;
use crate::resources::{Amounts, Requirements};

const LEGACY_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
pub const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
const LEGACY_DEFAULT_CLASS: &str = "storageclass.beta.kubernetes.io/is-default-class";

/// An entry of a pod's `spec.volumes`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodVolume {
    name: Text,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Text,
}

#[derive(Clone)]
pub struct ClaimUse {
    pub name: Text,
    pub ephemeral: bool,
}

impl PodVolume {
    pub fn claim(&self, pod: &Object) -> Option<ClaimUse> {
        match (&self.persistent_volume_claim, self.ephemeral) {
            (Some(source), _) => Some(ClaimUse { name: source.claim_name.clone(), ephemeral: false }),
            (_, Some(_)) => Some(ClaimUse { name: format!("{}-{}", pod.name(), self.name).into(), ephemeral: true }),
            _ => None,
        }
    }
}

impl ClaimUse {
    /// Decodes the pod on each call.
    pub fn all_of(pod: &Object) -> Vec<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Volumes {
            volumes: Vec<PodVolume>,
        }
        pod.parse_spec::<Volumes>().volumes.iter().filter_map(|volume| volume.claim(pod)).collect()
    }

    pub fn key(&self, pod: &Object) -> Key {
        pod.key.sibling(Resource::PersistentVolumeClaims, self.name.clone())
    }

    pub fn not_owned_by(&self, pod: &Object) -> String {
        let namespace = pod.namespace();
        format!("PVC {namespace}/{} was not created for pod {namespace}/{} (pod is not owner)", self.name, pod.name())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Standing {
    pub phase: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub spec: ClaimSpec,
    pub status: Standing,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub access_modes: Vec<Text>,
    pub resources: Requirements,
    pub selector: Option<Selector>,
    pub storage_class_name: Option<Text>,
    pub volume_name: Text,
    pub volume_mode: Text,
    pub data_source_ref: Option<IgnoredAny>,
    pub data_source: Option<IgnoredAny>,
}

impl Claim {
    pub fn of(claim: &Object) -> &Self {
        claim.view()
    }

    pub fn size(&self) -> Quantity {
        self.spec.resources.requests.get("storage").copied().unwrap_or_default()
    }

    /// `None` asks for the default class, and an empty name for no class.
    pub fn class_name(claim: &Object) -> Option<&str> {
        claim.meta.annotations.get(LEGACY_CLASS).or(Self::of(claim).spec.storage_class_name.as_deref())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub spec: VolumeSpec,
    pub status: Standing,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub access_modes: Vec<Text>,
    pub capacity: Amounts,
    pub claim_ref: Option<ClaimRef>,
    #[serde(rename = "persistentVolumeReclaimPolicy")]
    pub reclaim_policy: Text,
    pub csi: Option<IgnoredAny>,
    storage_class_name: Text,
    volume_mode: Text,
    node_affinity: VolumeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    namespace: Text,
    name: Text,
    pub uid: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

impl Volume {
    pub fn of(volume: &Object) -> &Self {
        volume.view()
    }

    pub fn size(&self) -> Quantity {
        self.spec.capacity.get("storage").copied().unwrap_or_default()
    }

    pub fn class_name(volume: &Object) -> &str {
        volume.meta.annotations.get(LEGACY_CLASS).unwrap_or(&Self::of(volume).spec.storage_class_name)
    }

    pub fn claim_key(&self) -> Option<Key> {
        let claim = self.spec.claim_ref.as_ref()?;
        Some(Key::new(Resource::PersistentVolumeClaims, claim.namespace.clone(), claim.name.clone()))
    }

    pub fn is_reserved_for(&self, claim: &Object) -> bool {
        self.claim_key().is_some_and(|key| key == claim.key)
            && self.spec.claim_ref.as_ref().is_some_and(|named| named.uid.is_empty() || named.uid == claim.meta.uid)
    }

    pub fn reaches(&self, node: &Object) -> bool {
        self.spec.node_affinity.required.as_ref().is_none_or(|required| required.matches(node))
    }

    /// Why `volume` cannot serve `claim`, leaving aside its class and labels.
    pub fn shortcoming(volume: &Object, claim: &Object) -> Option<&'static str> {
        let (offered, asked) = (Self::of(volume), Claim::of(claim));
        if volume.meta.is_deleting() {
            Some("the volume is marked for deletion")
        } else if offered.size() < asked.size() {
            Some("requested PV is too small")
        } else if (offered.spec.volume_mode == "Block") != (asked.spec.volume_mode == "Block") {
            Some("incompatible volumeMode")
        } else {
            let offers = |mode| offered.spec.access_modes.contains(mode);
            (!asked.spec.access_modes.iter().all(offers)).then_some("incompatible accessMode")
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Class {
    pub provisioner: Text,
    pub reclaim_policy: Option<Text>,
    pub allow_volume_expansion: bool,
    volume_binding_mode: Text,
    allowed_topologies: Vec<Topology>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    match_label_expressions: Vec<LabelValues>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LabelValues {
    key: Text,
    values: Vec<Text>,
}

impl Class {
    pub fn of(class: &Object) -> &Self {
        class.view()
    }

    pub fn of_claim<'a>(claim: &Object, state: &'a State) -> Option<&'a Ref> {
        state.find(Resource::StorageClasses, "", Claim::class_name(claim)?)
    }

    pub fn is_default(class: &Object) -> bool {
        [DEFAULT_CLASS, LEGACY_DEFAULT_CLASS].iter().any(|key| class.meta.annotations.get(key) == Some("true"))
    }

    /// The newest of the default classes, and muster's own only if there is no other.
    pub fn default_in(state: &State) -> Option<&Ref> {
        let defaults = state.all(Resource::StorageClasses).filter(|class| Self::is_default(class));
        defaults.min_by_key(|class| (super::local::is_own_class(class), std::cmp::Reverse(class.meta.created)))
    }

    pub fn waits_for_pod(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    pub fn provisions(&self) -> bool {
        self.provisioner != "kubernetes.io/no-provisioner"
    }

    pub fn provisions_on(&self, node: &Object) -> bool {
        let has = |label: &LabelValues| {
            node.meta.labels.get(&label.key).is_some_and(|own| label.values.iter().any(|value| value == own))
        };
        let allows = |topology: &Topology| topology.match_label_expressions.iter().all(has);
        self.provisions() && (self.allowed_topologies.is_empty() || self.allowed_topologies.iter().any(allows))
    }
}
