//! Names that Kubernetes fixes, and that several crates read.

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// The revision of a Deployment's pod.
pub const HASH_LABEL: &str = "pod-template-hash";
/// The revision of a StatefulSet's or a DaemonSet's pod.
pub const REVISION_LABEL: &str = "controller-revision-hash";
/// The number of a Deployment's revision.
pub const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";

pub const ORPHAN_FINALIZER: &str = "orphan";
pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";
