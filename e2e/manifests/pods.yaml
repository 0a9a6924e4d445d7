# Pods that use as many fields as can go together. They are for comparing verdicts, not for running.
apiVersion: v1
kind: Pod
metadata:
  name: containers
  generateName: containers-
  labels: {app: wide, example.com/tier: front}
  annotations: {example.com/note: any text, controller.kubernetes.io/pod-deletion-cost: "-5"}
  finalizers: [example.com/keep]
spec:
  activeDeadlineSeconds: 60
  terminationGracePeriodSeconds: 20
  restartPolicy: OnFailure
  serviceAccountName: default
  schedulerName: other
  hostname: one
  subdomain: many
  os: {name: linux}
  hostAliases: [{ip: 10.0.0.1, hostnames: [a.example.com]}]
  dnsPolicy: None
  dnsConfig: {nameservers: [10.0.0.2], searches: [example.com], options: [{name: ndots, value: "2"}]}
  imagePullSecrets: [{name: registry}]
  readinessGates: [{conditionType: example.com/ready}]
  schedulingGates: [{name: example.com/wait}]
  resourceClaims: [{name: gpu, resourceClaimName: shared}, {name: fpga, resourceClaimTemplateName: each}]
  securityContext:
    runAsUser: 1000
    runAsGroup: 1000
    fsGroup: 2000
    fsGroupChangePolicy: OnRootMismatch
    supplementalGroups: [3000]
    supplementalGroupsPolicy: Strict
    seLinuxChangePolicy: Recursive
    seLinuxOptions: {level: "s0:c1"}
    sysctls: [{name: net.core.somaxconn, value: "1024"}]
    seccompProfile: {type: Localhost, localhostProfile: profiles/a.json}
    appArmorProfile: {type: Localhost, localhostProfile: own}
  volumes:
    - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
    - {name: disk, persistentVolumeClaim: {claimName: disk, readOnly: true}}
  initContainers:
    - {name: first, image: busybox, command: ["true"], resources: {limits: {cpu: 0.5}}}
    - name: sidecar
      image: example.com:5000/proxy:1
      restartPolicy: Always
      startupProbe: {grpc: {port: 9000, service: health}, terminationGracePeriodSeconds: 5}
      lifecycle: {preStop: {sleep: {seconds: 5}}}
  containers:
    - name: main
      image: nginx:latest
      imagePullPolicy: Never
      workingDir: /srv
      terminationMessagePath: /tmp/end
      terminationMessagePolicy: FallbackToLogsOnError
      ports: [{name: http, containerPort: 80, hostPort: 8080, hostIP: 10.0.0.3, protocol: UDP}]
      env:
        - {name: PLAIN, value: text}
        - {name: NODE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
        - {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
        - {name: CPU, valueFrom: {resourceFieldRef: {containerName: main, resource: limits.cpu, divisor: 1m}}}
        - {name: MAP, valueFrom: {configMapKeyRef: {name: settings, key: a.b, optional: true}}}
        - {name: KEY, valueFrom: {secretKeyRef: {name: keys, key: a}}}
      envFrom: [{prefix: A_, configMapRef: {name: settings}}, {secretRef: {name: keys}}]
      resources:
        limits: {cpu: 1, memory: 1Gi, hugepages-2Mi: 4Mi, example.com/card: 1}
        requests: {cpu: 100m, ephemeral-storage: 1000, example.com/card: 1}
        claims: [{name: gpu, request: first}]
      resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
      volumeMounts:
        - {name: scratch, mountPath: /a, subPath: part, mountPropagation: HostToContainer}
        - {name: scratch, mountPath: /b, subPathExpr: $(PLAIN), readOnly: true, recursiveReadOnly: IfPossible}
      volumeDevices: [{name: disk, devicePath: /dev/disk}]
      livenessProbe:
        httpGet: {path: /live, port: http, scheme: HTTPS, host: a, httpHeaders: [{name: X-A, value: b}]}
        initialDelaySeconds: 1
        timeoutSeconds: 2
        periodSeconds: 3
        successThreshold: 1
        failureThreshold: 5
      readinessProbe: {tcpSocket: {port: 80}, successThreshold: 2}
      startupProbe: {exec: {command: ["true"]}}
      lifecycle: {postStart: {exec: {command: ["true"]}}, preStop: {httpGet: {port: 80}}}
      securityContext:
        runAsUser: 1
        runAsGroup: 1
        allowPrivilegeEscalation: false
        procMount: Default
        capabilities: {add: [NET_ADMIN], drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
        appArmorProfile: {type: Unconfined}
---
apiVersion: v1
kind: Pod
metadata: {name: placement, labels: {app: wide, revision: "1", tenant: a}}
spec:
  hostNetwork: true
  nodeName: node-1
  nodeSelector: {disk: ssd}
  resources: {limits: {cpu: 2, memory: 1Gi}, requests: {cpu: 1}}
  containers:
    - name: main
      image: nginx
      ports: [{containerPort: 80, hostPort: 80}, {containerPort: 81}]
      resources: {limits: {cpu: 1}, requests: {cpu: 500m, memory: 1Mi}}
  tolerations:
    - {key: a, operator: Equal, value: b, effect: NoExecute, tolerationSeconds: 5}
    - {key: c, operator: Exists, effect: NoSchedule}
  topologySpreadConstraints:
    - maxSkew: 1
      minDomains: 2
      topologyKey: zone
      whenUnsatisfiable: DoNotSchedule
      nodeAffinityPolicy: Ignore
      nodeTaintsPolicy: Honor
      matchLabelKeys: [revision]
      labelSelector: {matchLabels: {app: wide}}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: zone, operator: In, values: [a]}, {key: cores, operator: Gt, values: ["2"]}]
            matchFields: [{key: metadata.name, operator: NotIn, values: [node-2]}]
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 5, preference: {matchExpressions: [{key: fast, operator: NotIn, values: [never]}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: zone
          namespaces: [default]
          namespaceSelector: {matchLabels: {team: a}}
          labelSelector: {matchExpressions: [{key: app, operator: In, values: [cache]}]}
          matchLabelKeys: [revision]
          mismatchLabelKeys: [tenant]
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 100, podAffinityTerm: {topologyKey: host, labelSelector: {matchLabels: {app: wide}}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: volumes
  annotations: {container.apparmor.security.beta.kubernetes.io/main: runtime/default}
spec:
  automountServiceAccountToken: false
  containers: [{name: main, image: nginx, volumeMounts: [{name: host, mountPath: /host}]}]
  volumes:
    - {name: host, hostPath: {path: /srv, type: Directory}}
    - {name: secret, secret: {secretName: keys, defaultMode: 256, items: [{key: a, path: b, mode: 256}]}}
    - {name: map, configMap: {name: settings, items: [{key: a, path: b}]}}
    - name: own
      downwardAPI:
        items:
          - {path: labels, mode: 256, fieldRef: {fieldPath: metadata.labels}}
          - {path: memory, resourceFieldRef: {containerName: main, resource: limits.memory, divisor: 1Mi}}
    - name: projected
      projected:
        defaultMode: 256
        sources:
          - secret: {name: keys, items: [{key: a, path: a}]}
          - configMap: {name: settings, items: [{key: b, path: b}]}
          - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}
          - serviceAccountToken: {path: token, audience: api, expirationSeconds: 700}
    - name: ephemeral
      ephemeral:
        volumeClaimTemplate:
          metadata: {labels: {a: b}}
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
    - {name: csi, csi: {driver: disk.example.com, volumeAttributes: {a: b}, nodePublishSecretRef: {name: keys}}}
    - {name: nfs, nfs: {server: files, path: /share}}
---
apiVersion: v1
kind: Pod
metadata: {name: drivers}
spec:
  containers: [{name: main, image: nginx}]
  volumes:
    - {name: git, gitRepo: {repository: repo, directory: here}}
    - {name: gce, gcePersistentDisk: {pdName: a, partition: 1}}
    - {name: aws, awsElasticBlockStore: {volumeID: a, partition: 1}}
    - {name: iscsi, iscsi: {targetPortal: "a:3260", iqn: "iqn.2001-04.com.example:a", lun: 1}}
    - {name: gluster, glusterfs: {endpoints: a, path: b}}
    - {name: flocker, flocker: {datasetName: a}}
    - {name: rbd, rbd: {monitors: [a], image: b}}
    - {name: cinder, cinder: {volumeID: a, secretRef: {name: b}}}
    - {name: ceph, cephfs: {monitors: [a]}}
    - {name: quobyte, quobyte: {registry: "a:1", volume: b}}
    - {name: fc, fc: {targetWWNs: [a], lun: 1}}
    - {name: flex, flexVolume: {driver: a/b}}
    - {name: file, azureFile: {secretName: a, shareName: b}}
    - {name: azure, azureDisk: {diskName: a, diskURI: "https://a/b.vhd", cachingMode: None}}
    - {name: vsphere, vsphereVolume: {volumePath: a}}
    - {name: photon, photonPersistentDisk: {pdID: a}}
    - {name: portworx, portworxVolume: {volumeID: a}}
    - {name: storageos, storageos: {volumeName: a, volumeNamespace: b}}
    - {name: scaleio, scaleIO: {gateway: a, system: b, volumeName: c, secretRef: {name: d}}}
---
apiVersion: v1
kind: Pod
metadata: {name: windows}
spec:
  os: {name: windows}
  securityContext: {windowsOptions: {runAsUserName: someone, gmsaCredentialSpecName: spec}}
  containers: [{name: main, image: server:1}]
