# Volumes, claims, classes and drivers.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: local}
    spec:
      capacity: {storage: 1000}
      accessModes: [ReadWriteOnce, ReadOnlyMany]
      volumeMode: Filesystem
      storageClassName: slow
      persistentVolumeReclaimPolicy: Delete
      mountOptions: [noatime]
      local: {path: /srv}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: host, operator: In, values: [a]}]}]}}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: driven}
    spec:
      capacity: {storage: 1Gi}
      accessModes: [ReadWriteOncePod]
      volumeAttributesClassName: gold
      claimRef: {namespace: default, name: other}
      csi: {driver: disk.example.com, volumeHandle: a, nodePublishSecretRef: {name: a, namespace: b}, nodeStageSecretRef: {name: a, namespace: b}}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: wide}
    spec:
      accessModes: [ReadWriteMany]
      volumeMode: Block
      storageClassName: fast
      volumeAttributesClassName: gold
      selector: {matchLabels: {a: b}}
      resources: {requests: {storage: 1000}, limits: {storage: 2000}}
      dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: a}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: filled}
    spec:
      accessModes: [ReadWriteOnce]
      storageClassName: fast
      resources: {requests: {storage: 1Gi}}
      dataSourceRef: {apiGroup: example.com, kind: Seed, name: a}
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: wide}
    provisioner: example.com/disks
    parameters: {kind: ssd}
    reclaimPolicy: Retain
    volumeBindingMode: WaitForFirstConsumer
    allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
  - {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: wide}, driverName: disk.example.com, parameters: {iops: "1"}}
  - apiVersion: storage.k8s.io/v1
    kind: CSIDriver
    metadata: {name: disk.example.com}
    spec: {attachRequired: false, fsGroupPolicy: File, volumeLifecycleModes: [Ephemeral], tokenRequests: [{audience: a, expirationSeconds: 700}]}
  - apiVersion: storage.k8s.io/v1
    kind: CSINode
    metadata: {name: wide}
    spec: {drivers: [{name: disk.example.com, nodeID: a, topologyKeys: [zone], allocatable: {count: 1}}]}
  - {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: wide}, storageClassName: fast, capacity: 1000, nodeTopology: {matchLabels: {a: b}}}
  - apiVersion: storage.k8s.io/v1
    kind: VolumeAttachment
    metadata: {name: wide}
    spec: {attacher: disk.example.com, nodeName: a, source: {persistentVolumeName: driven}}
