# Services, their endpoints, ingresses and network policies.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Service
    metadata: {name: balanced}
    spec:
      type: LoadBalancer
      selector: {app: wide}
      externalIPs: [192.0.2.1]
      loadBalancerClass: example.com/lb
      loadBalancerSourceRanges: [10.0.0.0/8]
      externalTrafficPolicy: Local
      internalTrafficPolicy: Local
      trafficDistribution: PreferClose
      ipFamilyPolicy: PreferDualStack
      ipFamilies: [IPv4]
      sessionAffinity: ClientIP
      sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}
      ports:
        - {name: http, port: 80, targetPort: web, appProtocol: http, nodePort: 30010}
        - {name: dns, port: 53, targetPort: 5353, protocol: UDP}
  - {apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {clusterIP: None, ports: [{port: 80}]}}
  - {apiVersion: v1, kind: Service, metadata: {name: fixed}, spec: {clusterIP: 10.96.0.40, clusterIPs: [10.96.0.40], ports: [{port: 80}]}}
  - {apiVersion: v1, kind: Service, metadata: {name: on-nodes}, spec: {type: NodePort, ports: [{port: 80}]}}
  - {apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: example.com.}}
  - apiVersion: v1
    kind: Endpoints
    metadata: {name: wide}
    subsets:
      - addresses: [{ip: 10.0.0.1, hostname: a, nodeName: node-1, targetRef: {kind: Pod, name: a}}]
        notReadyAddresses: [{ip: 10.0.0.2}]
        ports: [{name: a, port: 80, appProtocol: http}, {name: b, port: 53, protocol: UDP}]
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata: {name: wide}
    addressType: IPv4
    ports: [{name: a, port: 80, protocol: TCP, appProtocol: http}, {port: 81}]
    endpoints: [{addresses: [10.0.0.1], hostname: a, nodeName: node-1, zone: a, hints: {forZones: [{name: a}]}}]
  - apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {name: wide}
    spec:
      ingressClassName: other
      defaultBackend: {resource: {apiGroup: example.com, kind: Bucket, name: files}}
      tls: [{hosts: [a.example.com, "*.example.com"], secretName: certificate}]
      rules:
        - host: "*.example.com"
          http:
            paths:
              - {path: /a, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}
              - {path: /b, pathType: ImplementationSpecific, backend: {service: {name: b, port: {name: http}}}}
  - apiVersion: networking.k8s.io/v1
    kind: IngressClass
    metadata: {name: wide}
    spec:
      controller: example.com/ingress
      parameters: {apiGroup: example.com, kind: Settings, name: a, scope: Namespace, namespace: default}
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: wide}
    spec:
      podSelector: {matchLabels: {app: wide}}
      policyTypes: [Ingress, Egress]
      ingress:
        - from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}, {namespaceSelector: {matchLabels: {a: b}}}]
          ports: [{protocol: UDP, port: 100, endPort: 200}, {port: http}]
      egress: [{to: [{podSelector: {matchExpressions: [{key: a, operator: Exists}]}}]}]
  - {apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: wide}, spec: {cidrs: [10.97.0.0/24]}}
  - apiVersion: networking.k8s.io/v1
    kind: IPAddress
    metadata: {name: 10.97.0.1}
    spec: {parentRef: {group: example.com, resource: things, namespace: default, name: a}}
