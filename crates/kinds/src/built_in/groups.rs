//! The kinds under `/apis`.

use super::*;

pub static ROWS: &[Row] = &[
    Row {
        names: ["apps/v1", "ControllerRevision", "controllerrevisions"],
        columns: columns::workloads::REVISION,
        validate: validate::workloads::revision,
        ..NAMESPACED
    },
    Row {
        names: ["apps/v1", "DaemonSet", "daemonsets"],
        short_names: &["ds"],
        first_status: r#"{"currentNumberScheduled":0,"desiredNumberScheduled":0,"numberMisscheduled":0,"numberReady":0}"#,
        defaults: defaults::daemon_set,
        prepare: prepare::daemon_set,
        columns: columns::workloads::DAEMON_SET,
        validate: validate::workloads::daemon_set,
        validate_status: validate::workloads::counts,
        ..WORKLOAD
    },
    Row {
        names: ["apps/v1", "Deployment", "deployments"],
        short_names: &["deploy"],
        subresources: SCALABLE,
        defaults: defaults::deployment,
        prepare: prepare::deployment,
        columns: columns::workloads::DEPLOYMENT,
        validate: validate::workloads::deployment,
        validate_status: validate::workloads::replica_counts,
        ..WORKLOAD
    },
    Row {
        names: ["apps/v1", "ReplicaSet", "replicasets"],
        short_names: &["rs"],
        subresources: SCALABLE,
        first_status: r#"{"replicas":0}"#,
        defaults: defaults::replica_set,
        columns: columns::workloads::REPLICA_SET,
        fields: &["status.replicas|0"],
        validate: validate::workloads::replica_set,
        validate_status: validate::workloads::replica_counts,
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
        columns: columns::workloads::STATEFUL_SET,
        validate: validate::workloads::stateful_set,
        validate_status: validate::workloads::replica_counts,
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
        validate: validate::cluster::strict_event,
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
        validate: validate::autoscaler::autoscaler,
        validate_status: validate::workloads::counts,
        ..AUTOSCALER
    },
    Row {
        names: ["autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers"],
        first_status: r#"{"currentReplicas":0,"desiredReplicas":0}"#,
        view: Some(convert::AUTOSCALER_V1),
        defaults: defaults::autoscaler_v1,
        validate: validate::autoscaler::autoscaler,
        validate_status: validate::workloads::counts,
        ..AUTOSCALER
    },
    Row {
        names: ["batch/v1", "CronJob", "cronjobs"],
        short_names: &["cj"],
        defaults: defaults::cron_job,
        prepare: prepare::cron_job,
        columns: columns::workloads::CRON_JOB,
        validate: validate::batch::cron_job,
        ..WORKLOAD
    },
    Row {
        names: ["batch/v1", "Job", "jobs"],
        defaults: defaults::job,
        prepare: prepare::job,
        columns: columns::workloads::JOB,
        fields: &["status.successful=status.succeeded|0"],
        validate: validate::batch::job,
        validate_status: validate::batch::job_status,
        ..WORKLOAD
    },
    Row {
        names: ["networking.k8s.io/v1", "IngressClass", "ingressclasses"],
        generations: true,
        unconditional_update: false,
        defaults: defaults::ingress_class,
        columns: columns::network::INGRESS_CLASS,
        validate: validate::network::ingress_class,
        ..CLUSTER_WIDE
    },
    Row {
        names: ["networking.k8s.io/v1", "Ingress", "ingresses"],
        short_names: &["ing"],
        subresources: STATUS,
        generations: true,
        first_status: r#"{"loadBalancer":{}}"#,
        columns: columns::network::INGRESS,
        validate: validate::network::ingress,
        validate_status: validate::service::balancer_status,
        ..NAMESPACED
    },
    Row {
        names: ["networking.k8s.io/v1", "IPAddress", "ipaddresses"],
        short_names: &["ip"],
        name: syntax::ip,
        columns: columns::network::IP_ADDRESS,
        validate: validate::network::ip_address,
        ..CLUSTER_WIDE
    },
    Row {
        names: ["networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"],
        short_names: &["netpol"],
        generations: true,
        defaults: defaults::network_policy,
        columns: columns::network::POLICY,
        validate: validate::network::policy,
        ..NAMESPACED
    },
    Row {
        names: ["networking.k8s.io/v1", "ServiceCIDR", "servicecidrs"],
        subresources: STATUS,
        columns: columns::network::SERVICE_CIDR,
        validate: validate::network::service_cidr,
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
        columns: columns::workloads::BUDGET,
        validate: validate::workloads::budget,
        validate_status: validate::workloads::budget_status,
        ..NAMESPACED
    },
    Row {
        names: ["rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings"],
        namespaced: false,
        defaults: defaults::role_binding,
        columns: columns::cluster::ROLE_BINDING,
        validate: validate::access::binding,
        ..RBAC
    },
    Row {
        names: ["rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles"],
        namespaced: false,
        defaults: defaults::role,
        validate: validate::access::role,
        ..RBAC
    },
    Row {
        names: ["rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"],
        defaults: defaults::role_binding,
        columns: columns::cluster::ROLE_BINDING,
        validate: validate::access::binding,
        ..RBAC
    },
    Row {
        names: ["rbac.authorization.k8s.io/v1", "Role", "roles"],
        defaults: defaults::role,
        validate: validate::access::role,
        ..RBAC
    },
    Row {
        names: ["storage.k8s.io/v1", "CSIDriver", "csidrivers"],
        defaults: defaults::csi_driver,
        columns: columns::storage::DRIVER,
        validate: validate::storage::driver,
        ..STORAGE
    },
    Row {
        names: ["storage.k8s.io/v1", "CSINode", "csinodes"],
        columns: columns::storage::CSI_NODE,
        validate: validate::storage::csi_node,
        ..STORAGE
    },
    Row {
        names: ["storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities"],
        validate: validate::storage::capacity,
        ..NAMESPACED
    },
    Row {
        names: ["storage.k8s.io/v1", "StorageClass", "storageclasses"],
        short_names: &["sc"],
        unconditional_update: true,
        defaults: defaults::storage_class,
        columns: columns::storage::CLASS,
        validate: validate::storage::class,
        ..STORAGE
    },
    Row {
        names: ["storage.k8s.io/v1", "VolumeAttachment", "volumeattachments"],
        subresources: STATUS,
        first_status: r#"{"attached":false}"#,
        columns: columns::storage::ATTACHMENT,
        validate: validate::storage::attachment,
        ..STORAGE
    },
    Row {
        names: ["storage.k8s.io/v1", "VolumeAttributesClass", "volumeattributesclasses"],
        short_names: &["vac"],
        unconditional_update: true,
        columns: columns::storage::ATTRIBUTES_CLASS,
        validate: validate::storage::attributes_class,
        ..STORAGE
    },
    Row {
        names: ["admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"],
        defaults: defaults::mutating_webhooks,
        columns: columns::cluster::WEBHOOKS,
        validate: validate::admission::webhooks,
        ..EXTENSION
    },
    Row {
        names: ["admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies"],
        subresources: STATUS,
        defaults: defaults::admission_policy,
        columns: columns::cluster::ADMISSION_POLICY,
        validate: validate::admission::policy,
        ..EXTENSION
    },
    Row {
        names: [
            "admissionregistration.k8s.io/v1",
            "ValidatingAdmissionPolicyBinding",
            "validatingadmissionpolicybindings",
        ],
        defaults: defaults::policy_binding,
        columns: columns::cluster::POLICY_BINDING,
        validate: validate::admission::binding,
        ..EXTENSION
    },
    Row {
        names: ["admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"],
        defaults: defaults::validating_webhooks,
        columns: columns::cluster::WEBHOOKS,
        validate: validate::admission::webhooks,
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
        validate: validate::definition::definition,
        validate_status: validate::definition::stored_versions,
        ..EXTENSION
    },
    Row {
        names: ["scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"],
        short_names: &["pc"],
        generations: true,
        defaults: defaults::priority_class,
        columns: columns::cluster::PRIORITY_CLASS,
        validate: validate::cluster::priority_class,
        ..CLUSTER_WIDE
    },
    Row {
        names: ["coordination.k8s.io/v1", "Lease", "leases"],
        create_on_update: true,
        unconditional_update: false,
        columns: columns::cluster::LEASE,
        validate: validate::cluster::lease,
        ..NAMESPACED
    },
    Row {
        names: ["node.k8s.io/v1", "RuntimeClass", "runtimeclasses"],
        create_on_update: true,
        unconditional_update: false,
        columns: columns::cluster::RUNTIME_CLASS,
        validate: validate::cluster::runtime_class,
        ..CLUSTER_WIDE
    },
    Row {
        names: ["discovery.k8s.io/v1", "EndpointSlice", "endpointslices"],
        generations: true,
        defaults: defaults::endpoint_slice,
        prepare: prepare::endpoint_slice,
        columns: columns::network::ENDPOINT_SLICE,
        validate: validate::service::endpoint_slice,
        ..NAMESPACED
    },
];
