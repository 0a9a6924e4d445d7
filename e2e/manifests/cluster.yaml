# Configuration, nodes, quotas, events, classes and roles.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: wide}, spec: {finalizers: [example.com/keep]}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: wide}, immutable: true, data: {a.txt: b}, binaryData: {c: ZA==}}
  - {apiVersion: v1, kind: Secret, metadata: {name: pair}, type: kubernetes.io/tls, stringData: {tls.crt: a, tls.key: b}}
  - {apiVersion: v1, kind: Secret, metadata: {name: pull}, type: kubernetes.io/dockerconfigjson, data: {.dockerconfigjson: e30=}}
  - {apiVersion: v1, kind: Secret, metadata: {name: login}, type: kubernetes.io/basic-auth, stringData: {username: a}}
  - {apiVersion: v1, kind: Secret, metadata: {name: shell}, type: kubernetes.io/ssh-auth, stringData: {ssh-privatekey: a}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: wide}, secrets: [{name: a, kind: Secret}], imagePullSecrets: [{name: pull}]}
  - apiVersion: v1
    kind: Node
    metadata: {name: wide, labels: {node-role.kubernetes.io/worker: ""}}
    spec: {podCIDR: 10.244.8.0/24, providerID: a, unschedulable: true, taints: [{key: a, value: b, effect: NoSchedule}]}
    status: {capacity: {cpu: 2, pods: 10}}
  - apiVersion: v1
    kind: LimitRange
    metadata: {name: wide, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: wide, uid: an-owner, controller: true}]}
    spec:
      limits:
        - {type: Container, min: {cpu: 1}, defaultRequest: {cpu: 2}, default: {cpu: 3}, max: {cpu: 4}, maxLimitRequestRatio: {cpu: 2}}
        - {type: Pod, max: {memory: 1Gi}}
        - {type: PersistentVolumeClaim, min: {storage: 1000}}
  - apiVersion: v1
    kind: ResourceQuota
    metadata: {name: wide}
    spec:
      hard: {pods: 10, limits.cpu: 4, count/jobs.batch: 2}
      scopes: [NotTerminating]
      scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]}
  - apiVersion: v1
    kind: Event
    metadata: {name: wide}
    involvedObject: {kind: Pod, namespace: default, name: a}
    source: {component: a, host: b}
    reason: Happened
    message: It happened
    type: Normal
    count: 2
  - apiVersion: events.k8s.io/v1
    kind: Event
    metadata: {name: newer}
    eventTime: "2020-01-01T00:00:00.000000Z"
    series: {count: 2, lastObservedTime: "2020-01-01T00:00:01.000000Z"}
    regarding: {kind: Pod, namespace: default, name: a}
    reportingController: example.com/a
    reportingInstance: b
    action: Do
    reason: Happened
    note: It happened
    type: Warning
  - {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: wide}, spec: {holderIdentity: a, leaseDurationSeconds: 15, leaseTransitions: 1}}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: wide}, value: 10, preemptionPolicy: Never, description: a}
  - apiVersion: node.k8s.io/v1
    kind: RuntimeClass
    metadata: {name: wide}
    handler: other
    overhead: {podFixed: {cpu: 1}}
    scheduling: {nodeSelector: {a: b}, tolerations: [{key: a, operator: Exists}]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: "wide:role"}
    rules: [{apiGroups: [""], resources: [pods], resourceNames: [a], verbs: [get]}]
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: wide}, rules: [{nonResourceURLs: [/metrics], verbs: [get]}]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: gathered}
    aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: wide}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "wide:role"}
    subjects: &subjects
      - {kind: ServiceAccount, name: wide, namespace: default}
      - {kind: User, name: someone, apiGroup: rbac.authorization.k8s.io}
      - {kind: Group, name: some}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: wide}, roleRef: {kind: ClusterRole, name: wide}, subjects: *subjects}
