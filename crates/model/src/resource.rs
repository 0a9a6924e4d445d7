use std::fmt::{self, Display};

use crate::Text;

macro_rules! resources {
    ($($variant:ident $name:literal,)*) => {
        /// Where objects of one kind are stored, whatever version they are served in.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Resource {
            $($variant,)*
            /// A kind that no code names. Make it with [`Resource::named`], so that equal names compare equal.
            Other(Text),
        }

        impl Resource {
            /// From `plural.group`, or a bare plural in the core group.
            pub fn named(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    _ => Self::Other(name.into()),
                }
            }

            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other(name) => name,
                }
            }
        }
    };
}

resources! {
    Namespaces "namespaces",
    Nodes "nodes",
    Pods "pods",
    ConfigMaps "configmaps",
    Endpoints "endpoints",
    Events "events",
    LimitRanges "limitranges",
    PersistentVolumeClaims "persistentvolumeclaims",
    PersistentVolumes "persistentvolumes",
    ReplicationControllers "replicationcontrollers",
    ResourceQuotas "resourcequotas",
    Secrets "secrets",
    ServiceAccounts "serviceaccounts",
    Services "services",
    ControllerRevisions "controllerrevisions.apps",
    DaemonSets "daemonsets.apps",
    Deployments "deployments.apps",
    ReplicaSets "replicasets.apps",
    StatefulSets "statefulsets.apps",
    CronJobs "cronjobs.batch",
    Jobs "jobs.batch",
    HorizontalPodAutoscalers "horizontalpodautoscalers.autoscaling",
    PodDisruptionBudgets "poddisruptionbudgets.policy",
    IngressClasses "ingressclasses.networking.k8s.io",
    Ingresses "ingresses.networking.k8s.io",
    NetworkPolicies "networkpolicies.networking.k8s.io",
    EndpointSlices "endpointslices.discovery.k8s.io",
    StorageClasses "storageclasses.storage.k8s.io",
    PriorityClasses "priorityclasses.scheduling.k8s.io",
    RuntimeClasses "runtimeclasses.node.k8s.io",
    ClusterRoleBindings "clusterrolebindings.rbac.authorization.k8s.io",
    ClusterRoles "clusterroles.rbac.authorization.k8s.io",
    RoleBindings "rolebindings.rbac.authorization.k8s.io",
    Roles "roles.rbac.authorization.k8s.io",
    Leases "leases.coordination.k8s.io",
    MutatingWebhookConfigurations "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    ValidatingWebhookConfigurations "validatingwebhookconfigurations.admissionregistration.k8s.io",
    ValidatingAdmissionPolicies "validatingadmissionpolicies.admissionregistration.k8s.io",
    ValidatingAdmissionPolicyBindings "validatingadmissionpolicybindings.admissionregistration.k8s.io",
    CustomResourceDefinitions "customresourcedefinitions.apiextensions.k8s.io",
    GatewayClasses "gatewayclasses.gateway.networking.k8s.io",
    Gateways "gateways.gateway.networking.k8s.io",
    HttpRoutes "httproutes.gateway.networking.k8s.io",
    ReferenceGrants "referencegrants.gateway.networking.k8s.io",
    RolloutPolicies "rolloutpolicies.muster.dev",
}

impl Resource {
    pub fn new(group: &str, plural: &str) -> Self {
        if group.is_empty() { Self::named(plural) } else { Self::named(&format!("{plural}.{group}")) }
    }

    pub fn plural(&self) -> &str {
        self.as_str().split_once('.').map_or(self.as_str(), |(plural, _)| plural)
    }

    pub fn group(&self) -> &str {
        self.as_str().split_once('.').map_or("", |(_, group)| group)
    }
}

impl Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
