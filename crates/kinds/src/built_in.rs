//! Every built-in kind, in discovery's order.

use crate::columns::{cluster, network, pod, storage, workloads};
use crate::kind::Subresource;
use crate::row::{CLUSTER_WIDE, NAMESPACED, REVIEW, Row};
use crate::{convert, defaults, prepare, syntax};

pub fn rows() -> impl Iterator<Item = &'static Row> {
    CORE.iter().chain(GROUPS)
}

const STATUS: &[Subresource] = &[Subresource::STATUS];
const SCALABLE: &[Subresource] = &[Subresource::SCALE, Subresource::STATUS];

const fn action(name: &'static str, version: &'static str, kind: &'static str) -> Subresource {
    Subresource { name, body: Some((version, kind)), verbs: &["create"] }
}

const fn stream(name: &'static str, options: &'static str) -> Subresource {
    Subresource { verbs: &["create", "get"], ..action(name, "v1", options) }
}

const fn proxy(options: &'static str) -> Subresource {
    Subresource { verbs: &["create", "delete", "get", "patch", "update"], ..action("proxy", "v1", options) }
}

const WORKLOAD: Row =
    Row { categories: &["all"], subresources: STATUS, generations: true, prepare: prepare::workload, ..NAMESPACED };
const RBAC: Row = Row { name: syntax::path_segment, create_on_update: true, ..NAMESPACED };
const EXTENSION: Row =
    Row { categories: &["api-extensions"], generations: true, unconditional_update: false, ..CLUSTER_WIDE };
const STORAGE: Row = Row { delete_returns_object: true, unconditional_update: false, ..CLUSTER_WIDE };
const AUTOSCALER: Row = Row {
    short_names: &["hpa"],
    generations: false,
    prepare: prepare::autoscaler,
    columns: workloads::AUTOSCALER,
    ..WORKLOAD
};
const EVENT: Row = Row { short_names: &["ev"], create_on_update: true, columns: cluster::EVENT, ..NAMESPACED };

static CORE: &[Row] = &[
    Row { names: ["v1", "Binding", "bindings"], namespaced: true, ..REVIEW },
    Row { names: ["v1", "ConfigMap", "configmaps"], short_names: &["cm"], columns: cluster::CONFIG_MAP, ..NAMESPACED },
    Row {
        names: ["v1", "Endpoints", "endpoints"],
        short_names: &["ep"],
        create_on_update: true,
        defaults: defaults::endpoints,
        columns: network::ENDPOINTS,
        ..NAMESPACED
    },
    Row {
        names: ["v1", "Event", "events"],
        name: syntax::path_segment,
        fields: &[
            "involvedObject.kind",
            "involvedObject.namespace",
            "involvedObject.name",
            "involvedObject.uid",
            "involvedObject.apiVersion",
            "involvedObject.resourceVersion",
            "involvedObject.fieldPath",
            "reason",
            "reportingComponent",
            "source=source.component,reportingComponent",
            "type",
        ],
        ..EVENT
    },
    Row {
        names: ["v1", "LimitRange", "limitranges"],
        short_names: &["limits"],
        create_on_update: true,
        defaults: defaults::limit_range,
        ..NAMESPACED
    },
    Row {
        names: ["v1", "Namespace", "namespaces"],
        short_names: &["ns"],
        verbs: &["create", "delete", "get", "list", "patch", "update", "watch"],
        subresources: &[Subresource { verbs: &["update"], ..Subresource::part("finalize") }, Subresource::STATUS],
        delete_returns_object: true,
        first_status: r#"{"phase":"Active"}"#,
        name: syntax::label,
        defaults: defaults::namespace,
        prepare: prepare::namespace,
        columns: cluster::NAMESPACE,
        fields: &["status.phase"],
        ..CLUSTER_WIDE
    },
    Row {
        names: ["v1", "Node", "nodes"],
        short_names: &["no"],
        subresources: STATUS,
        first_status: "",
        defaults: defaults::node,
        columns: cluster::NODE,
        fields: &["spec.unschedulable|false"],
        ..CLUSTER_WIDE
    },
    Row {
        names: ["v1", "PersistentVolumeClaim", "persistentvolumeclaims"],
        short_names: &["pvc"],
        subresources: STATUS,
        delete_returns_object: true,
        first_status: r#"{"phase":"Pending"}"#,
        defaults: defaults::claim,
        prepare: prepare::claim,
        columns: storage::CLAIM,
        ..NAMESPACED
    },
    Row {
        names: ["v1", "PersistentVolume", "persistentvolumes"],
        short_names: &["pv"],
        subresources: STATUS,
        unconditional_update: true,
        first_status: r#"{"phase":"Pending"}"#,
        defaults: defaults::persistent_volume,
        prepare: prepare::persistent_volume,
        columns: storage::VOLUME,
        ..STORAGE
    },
    Row {
        names: ["v1", "Pod", "pods"],
        short_names: &["po"],
        subresources: &[
            stream("attach", "PodAttachOptions"),
            action("binding", "v1", "Binding"),
            Subresource::part("ephemeralcontainers"),
            action("eviction", "policy/v1", "Eviction"),
            stream("exec", "PodExecOptions"),
            Subresource { verbs: &["get"], ..Subresource::part("log") },
            stream("portforward", "PodPortForwardOptions"),
            proxy("PodProxyOptions"),
            Subresource::part("resize"),
            Subresource::STATUS,
        ],
        delete_returns_object: true,
        defaults: defaults::pod,
        prepare: prepare::pod,
        columns: pod::POD,
        fields: &[
            "spec.restartPolicy",
            "spec.schedulerName",
            "spec.serviceAccountName",
            "spec.hostNetwork|false",
            "status.podIP",
            "status.nominatedNodeName",
        ],
        ..WORKLOAD
    },
    Row {
        names: ["v1", "PodTemplate", "podtemplates"],
        delete_returns_object: true,
        generations: true,
        defaults: defaults::pod_template,
        prepare: prepare::pod_template,
        columns: workloads::POD_TEMPLATE,
        ..NAMESPACED
    },
    Row {
        names: ["v1", "ReplicationController", "replicationcontrollers"],
        short_names: &["rc"],
        subresources: SCALABLE,
        first_status: r#"{"replicas":0}"#,
        defaults: defaults::replication_controller,
        columns: workloads::REPLICA_SET,
        fields: &["status.replicas|0"],
        ..WORKLOAD
    },
    Row {
        names: ["v1", "ResourceQuota", "resourcequotas"],
        short_names: &["quota"],
        subresources: STATUS,
        delete_returns_object: true,
        defaults: defaults::resource_quota,
        columns: cluster::QUOTA,
        ..NAMESPACED
    },
    Row {
        names: ["v1", "Secret", "secrets"],
        defaults: defaults::secret,
        columns: cluster::SECRET,
        fields: &["type"],
        ..NAMESPACED
    },
    Row {
        names: ["v1", "ServiceAccount", "serviceaccounts"],
        short_names: &["sa"],
        subresources: &[action("token", "authentication.k8s.io/v1", "TokenRequest")],
        delete_returns_object: true,
        prepare: prepare::service_account,
        columns: cluster::SERVICE_ACCOUNT,
        ..NAMESPACED
    },
    Row {
        names: ["v1", "Service", "services"],
        short_names: &["svc"],
        categories: &["all"],
        subresources: &[proxy("ServiceProxyOptions"), Subresource::STATUS],
        create_on_update: true,
        delete_returns_object: true,
        first_status: r#"{"loadBalancer":{}}"#,
        name: syntax::strict_label,
        defaults: defaults::service,
        prepare: prepare::service,
        columns: network::SERVICE,
        fields: &["spec.clusterIP", "spec.type"],
        ..NAMESPACED
    },
];

static GROUPS: &[Row] = &[
    Row { names: ["apps/v1", "ControllerRevision", "controllerrevisions"], columns: workloads::REVISION, ..NAMESPACED },
    Row {
        names: ["apps/v1", "DaemonSet", "daemonsets"],
        short_names: &["ds"],
        first_status: r#"{"currentNumberScheduled":0,"desiredNumberScheduled":0,"numberMisscheduled":0,"numberReady":0}"#,
        defaults: defaults::daemon_set,
        prepare: prepare::daemon_set,
        columns: workloads::DAEMON_SET,
        ..WORKLOAD
    },
    Row {
        names: ["apps/v1", "Deployment", "deployments"],
        short_names: &["deploy"],
        subresources: SCALABLE,
        defaults: defaults::deployment,
        prepare: prepare::deployment,
        columns: workloads::DEPLOYMENT,
        ..WORKLOAD
    },
    Row {
        names: ["apps/v1", "ReplicaSet", "replicasets"],
        short_names: &["rs"],
        subresources: SCALABLE,
        first_status: r#"{"replicas":0}"#,
        defaults: defaults::replica_set,
        columns: workloads::REPLICA_SET,
        fields: &["status.replicas|0"],
        ..WORKLOAD
    },
    Row {
        names: ["apps/v1", "StatefulSet", "statefulsets"],
        short_names: &["sts"],
        subresources: SCALABLE,
        first_status: r#"{"availableReplicas":0,"replicas":0}"#,
        name: syntax::label,
        defaults: defaults::stateful_set,
        prepare: prepare::stateful_set,
        columns: workloads::STATEFUL_SET,
        ..WORKLOAD
    },
    Row {
        names: ["events.k8s.io/v1", "Event", "events"],
        view: Some(convert::EVENT),
        fields: &[
            "regarding.kind=involvedObject.kind",
            "regarding.namespace=involvedObject.namespace",
            "regarding.name=involvedObject.name",
            "regarding.uid=involvedObject.uid",
            "regarding.apiVersion=involvedObject.apiVersion",
            "regarding.resourceVersion=involvedObject.resourceVersion",
            "regarding.fieldPath=involvedObject.fieldPath",
            "reason",
            "reportingController=reportingComponent",
            "type",
        ],
        ..EVENT
    },
    Row { names: ["authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews"], ..REVIEW },
    Row { names: ["authentication.k8s.io/v1", "TokenReview", "tokenreviews"], ..REVIEW },
    Row {
        names: ["authorization.k8s.io/v1", "LocalSubjectAccessReview", "localsubjectaccessreviews"],
        namespaced: true,
        ..REVIEW
    },
    Row { names: ["authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews"], ..REVIEW },
    Row { names: ["authorization.k8s.io/v1", "SelfSubjectRulesReview", "selfsubjectrulesreviews"], ..REVIEW },
    Row { names: ["authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews"], ..REVIEW },
    Row {
        names: ["autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"],
        first_status: r#"{"currentMetrics":null,"desiredReplicas":0}"#,
        defaults: defaults::autoscaler,
        ..AUTOSCALER
    },
    Row {
        names: ["autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers"],
        first_status: r#"{"currentReplicas":0,"desiredReplicas":0}"#,
        view: Some(convert::AUTOSCALER_V1),
        defaults: defaults::autoscaler_v1,
        ..AUTOSCALER
    },
    Row {
        names: ["batch/v1", "CronJob", "cronjobs"],
        short_names: &["cj"],
        defaults: defaults::cron_job,
        prepare: prepare::cron_job,
        columns: workloads::CRON_JOB,
        ..WORKLOAD
    },
    Row {
        names: ["batch/v1", "Job", "jobs"],
        defaults: defaults::job,
        prepare: prepare::job,
        columns: workloads::JOB,
        fields: &["status.successful=status.succeeded|0"],
        ..WORKLOAD
    },
    Row {
        names: ["networking.k8s.io/v1", "IngressClass", "ingressclasses"],
        generations: true,
        unconditional_update: false,
        defaults: defaults::ingress_class,
        columns: network::INGRESS_CLASS,
        ..CLUSTER_WIDE
    },
    Row {
        names: ["networking.k8s.io/v1", "Ingress", "ingresses"],
        short_names: &["ing"],
        subresources: STATUS,
        generations: true,
        first_status: r#"{"loadBalancer":{}}"#,
        columns: network::INGRESS,
        ..NAMESPACED
    },
    Row {
        names: ["networking.k8s.io/v1", "IPAddress", "ipaddresses"],
        short_names: &["ip"],
        name: syntax::ip,
        columns: network::IP_ADDRESS,
        ..CLUSTER_WIDE
    },
    Row {
        names: ["networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"],
        short_names: &["netpol"],
        generations: true,
        defaults: defaults::network_policy,
        columns: network::POLICY,
        ..NAMESPACED
    },
    Row {
        names: ["networking.k8s.io/v1", "ServiceCIDR", "servicecidrs"],
        subresources: STATUS,
        columns: network::SERVICE_CIDR,
        ..CLUSTER_WIDE
    },
    Row {
        names: ["policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"],
        short_names: &["pdb"],
        subresources: STATUS,
        unconditional_update: false,
        generations: true,
        first_status: r#"{"currentHealthy":0,"desiredHealthy":0,"disruptionsAllowed":0,"expectedPods":0}"#,
        name: syntax::path_segment,
        columns: workloads::BUDGET,
        ..NAMESPACED
    },
    Row {
        names: ["rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings"],
        namespaced: false,
        defaults: defaults::role_binding,
        columns: cluster::ROLE_BINDING,
        ..RBAC
    },
    Row { names: ["rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles"], namespaced: false, ..RBAC },
    Row {
        names: ["rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"],
        defaults: defaults::role_binding,
        columns: cluster::ROLE_BINDING,
        ..RBAC
    },
    Row { names: ["rbac.authorization.k8s.io/v1", "Role", "roles"], ..RBAC },
    Row {
        names: ["storage.k8s.io/v1", "CSIDriver", "csidrivers"],
        defaults: defaults::csi_driver,
        columns: storage::DRIVER,
        ..STORAGE
    },
    Row { names: ["storage.k8s.io/v1", "CSINode", "csinodes"], columns: storage::CSI_NODE, ..STORAGE },
    Row { names: ["storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities"], ..NAMESPACED },
    Row {
        names: ["storage.k8s.io/v1", "StorageClass", "storageclasses"],
        short_names: &["sc"],
        unconditional_update: true,
        defaults: defaults::storage_class,
        columns: storage::CLASS,
        ..STORAGE
    },
    Row {
        names: ["storage.k8s.io/v1", "VolumeAttachment", "volumeattachments"],
        subresources: STATUS,
        first_status: r#"{"attached":false}"#,
        columns: storage::ATTACHMENT,
        ..STORAGE
    },
    Row {
        names: ["storage.k8s.io/v1", "VolumeAttributesClass", "volumeattributesclasses"],
        short_names: &["vac"],
        unconditional_update: true,
        columns: storage::ATTRIBUTES_CLASS,
        ..STORAGE
    },
    Row {
        names: ["admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"],
        defaults: defaults::mutating_webhooks,
        columns: cluster::WEBHOOKS,
        ..EXTENSION
    },
    Row {
        names: ["admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies"],
        subresources: STATUS,
        defaults: defaults::admission_policy,
        columns: cluster::ADMISSION_POLICY,
        ..EXTENSION
    },
    Row {
        names: [
            "admissionregistration.k8s.io/v1",
            "ValidatingAdmissionPolicyBinding",
            "validatingadmissionpolicybindings",
        ],
        defaults: defaults::policy_binding,
        columns: cluster::POLICY_BINDING,
        ..EXTENSION
    },
    Row {
        names: ["admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"],
        defaults: defaults::validating_webhooks,
        columns: cluster::WEBHOOKS,
        ..EXTENSION
    },
    Row {
        names: ["apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"],
        short_names: &["crd", "crds"],
        subresources: STATUS,
        delete_returns_object: true,
        first_status: r#"{"acceptedNames":{"kind":"","plural":""},"conditions":null,"storedVersions":null}"#,
        defaults: defaults::definition,
        prepare: prepare::definition,
        ..EXTENSION
    },
    Row {
        names: ["scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"],
        short_names: &["pc"],
        generations: true,
        defaults: defaults::priority_class,
        columns: cluster::PRIORITY_CLASS,
        ..CLUSTER_WIDE
    },
    Row {
        names: ["coordination.k8s.io/v1", "Lease", "leases"],
        create_on_update: true,
        unconditional_update: false,
        columns: cluster::LEASE,
        ..NAMESPACED
    },
    Row {
        names: ["node.k8s.io/v1", "RuntimeClass", "runtimeclasses"],
        create_on_update: true,
        unconditional_update: false,
        columns: cluster::RUNTIME_CLASS,
        ..CLUSTER_WIDE
    },
    Row {
        names: ["discovery.k8s.io/v1", "EndpointSlice", "endpointslices"],
        generations: true,
        defaults: defaults::endpoint_slice,
        prepare: prepare::endpoint_slice,
        columns: network::ENDPOINT_SLICE,
        ..NAMESPACED
    },
];
