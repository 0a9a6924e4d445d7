# Webhooks, admission policies and a custom kind. Their rules match nothing that exists.
apiVersion: v1
kind: List
items:
  - apiVersion: admissionregistration.k8s.io/v1
    kind: MutatingWebhookConfiguration
    metadata: {name: wide}
    webhooks:
      - name: change.example.com
        admissionReviewVersions: [v1, v1beta1]
        sideEffects: None
        failurePolicy: Ignore
        matchPolicy: Exact
        reinvocationPolicy: IfNeeded
        timeoutSeconds: 5
        clientConfig: {caBundle: YQ==, service: {namespace: a, name: b, path: /change, port: 8443}}
        namespaceSelector: {matchExpressions: [{key: a, operator: NotIn, values: [b]}]}
        objectSelector: {matchLabels: {a: b}}
        matchConditions: [{name: always, expression: "true"}]
        rules: [&rule {apiGroups: [example.org], apiVersions: [v1], operations: [CREATE], resources: [things, things/status], scope: Namespaced}]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingWebhookConfiguration
    metadata: {name: wide}
    webhooks: [{name: judge.example.com, admissionReviewVersions: [v1], sideEffects: NoneOnDryRun, clientConfig: {url: "https://127.0.0.1:1/judge"}}]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata: {name: wide}
    spec:
      failurePolicy: Ignore
      paramKind: {apiVersion: v1, kind: ConfigMap}
      matchConstraints: {matchPolicy: Exact, resourceRules: [{<<: *rule, resourceNames: [a]}]}
      matchConditions: [{name: always, expression: "true"}]
      variables: [{name: one, expression: "1"}]
      validations: [{expression: "true", message: never, messageExpression: "'never'", reason: Forbidden}]
      auditAnnotations: [{key: seen, valueExpression: "'yes'"}]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata: {name: wide}
    spec:
      policyName: wide
      validationActions: [Deny, Audit]
      paramRef: {name: a, namespace: default, parameterNotFoundAction: Allow}
      matchResources: {objectSelector: {matchLabels: {a: b}}, excludeResourceRules: [*rule]}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: widgets.example.com}
    spec:
      group: example.com
      scope: Namespaced
      names: {plural: widgets, singular: widget, kind: Widget, listKind: Widgets, shortNames: [wd], categories: [parts]}
      conversion:
        strategy: Webhook
        webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b, path: /convert}}}
      versions:
        - name: v1
          served: true
          storage: true
          subresources: {status: {}, scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size, labelSelectorPath: .status.selector}}
          additionalPrinterColumns: [{name: Size, type: integer, format: int32, jsonPath: .spec.size, priority: 1}]
          selectableFields: [{jsonPath: .spec.colour}]
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec: {type: object, properties: {size: {type: integer, default: 1, minimum: 0}, colour: {type: string}}}
        - name: v1beta1
          served: true
          storage: false
          deprecated: true
          deprecationWarning: use v1
          schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
