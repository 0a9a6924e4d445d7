# The kinds that make, guard and scale pods.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: wide, annotations: {note: a}}
    spec:
      replicas: 2
      minReadySeconds: 5
      revisionHistoryLimit: 3
      progressDeadlineSeconds: 60
      strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 50%}}
      selector: {matchLabels: {app: wide}, matchExpressions: [{key: tier, operator: NotIn, values: [back]}]}
      template: &template
        metadata: {labels: {app: wide}, annotations: {note: a}}
        spec: {restartPolicy: Always, containers: [{name: main, image: "nginx:1"}]}
  - apiVersion: apps/v1
    kind: ReplicaSet
    metadata: {name: wide-set}
    spec: {replicas: 0, minReadySeconds: 1, selector: &selector {matchLabels: {app: wide}}, template: *template}
  - apiVersion: v1
    kind: ReplicationController
    metadata: {name: wide}
    spec: {replicas: 0, minReadySeconds: 1, selector: {app: wide}, template: *template}
  - {apiVersion: v1, kind: PodTemplate, metadata: {name: wide}, template: *template}
  - {apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: wide}, revision: 1, data: {a: b}}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: wide}
    spec:
      minReadySeconds: 1
      revisionHistoryLimit: 1
      updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}}
      selector: *selector
      template: *template
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: wide}
    spec:
      replicas: 0
      serviceName: wide
      revisionHistoryLimit: 1
      podManagementPolicy: Parallel
      ordinals: {start: 1}
      updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1, maxUnavailable: 2}}
      persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
      selector: *selector
      template:
        metadata: {labels: {app: wide}}
        spec: {containers: [{name: main, image: "nginx:1", volumeMounts: [{name: data, mountPath: /data}]}]}
      volumeClaimTemplates:
        - metadata: {name: data, labels: {a: b}}
          spec: {accessModes: [ReadWriteOnce], storageClassName: fast, resources: {requests: {storage: 1Gi}}}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: wide}
    spec:
      suspend: true
      parallelism: 2
      completions: 6
      completionMode: Indexed
      activeDeadlineSeconds: 60
      backoffLimitPerIndex: 1
      maxFailedIndexes: 2
      ttlSecondsAfterFinished: 60
      managedBy: example.com/queue
      podReplacementPolicy: Failed
      successPolicy: {rules: [{succeededIndexes: "0,2-3", succeededCount: 2}]}
      podFailurePolicy:
        rules:
          - {action: FailIndex, onExitCodes: {containerName: main, operator: In, values: [1, 42]}}
          - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
      template: &once
        spec: {restartPolicy: Never, containers: [{name: main, image: "busybox:1"}]}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: manual}
    spec: {manualSelector: true, backoffLimit: 1, selector: {matchLabels: {a: b}}, template: {<<: *once, metadata: {labels: {a: b}}}}
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {name: wide}
    spec:
      schedule: 5/15 1-3 1 jan *
      timeZone: Europe/Berlin
      concurrencyPolicy: Forbid
      startingDeadlineSeconds: 10
      successfulJobsHistoryLimit: 1
      failedJobsHistoryLimit: 2
      jobTemplate: {metadata: {labels: {a: b}}, spec: {backoffLimit: 1, template: *once}}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: wide}
    spec: {minAvailable: 50%, unhealthyPodEvictionPolicy: AlwaysAllow, selector: *selector}
  - {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: count}, spec: {maxUnavailable: 1}}
  - apiVersion: autoscaling/v1
    kind: HorizontalPodAutoscaler
    metadata: {name: first}
    spec: {minReplicas: 2, maxReplicas: 4, targetCPUUtilizationPercentage: 60, scaleTargetRef: &target {apiVersion: apps/v1, kind: Deployment, name: absent}}
  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    metadata: {name: wide}
    spec:
      minReplicas: 2
      maxReplicas: 4
      scaleTargetRef: *target
      metrics:
        - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
        - {type: ContainerResource, containerResource: {name: memory, container: main, target: {type: AverageValue, averageValue: 1000}}}
        - {type: Pods, pods: {metric: {name: rate, selector: *selector}, target: {type: AverageValue, averageValue: 10}}}
        - {type: Object, object: {describedObject: {apiVersion: v1, kind: Service, name: a}, metric: {name: rate}, target: {type: Value, value: 10}}}
        - {type: External, external: {metric: {name: queue}, target: {type: Value, value: 10}}}
      behavior:
        scaleUp: {stabilizationWindowSeconds: 10, selectPolicy: Min, policies: [{type: Pods, value: 1, periodSeconds: 10}]}
