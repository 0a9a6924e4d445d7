apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: muster.dev
  scope: Namespaced
  names: {kind: RolloutPolicy, plural: rolloutpolicies, shortNames: [rp]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Deployment, type: string, jsonPath: .spec.deployment}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Step, type: string, jsonPath: .status.step}
        - {name: Weight, type: integer, jsonPath: .status.weight}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: Releases each new revision of a Deployment as a canary or blue/green, instead of by a rolling update.
          type: object
          required: [spec]
          properties:
            spec:
              description: What to release, and how.
              type: object
              required: [deployment]
              x-kubernetes-validations:
                - rule: has(self.canary) != has(self.blueGreen)
                  message: give either canary or blueGreen
                - rule: >-
                    has(self.service) || !has(self.blueGreen) && (!has(self.canary) ||
                    self.canary.steps.all(s, !has(s.weight) && !has(s.header) && !has(s.cookie)))
                  fieldPath: .service
                  reason: FieldValueRequired
                  message: blueGreen, weights and matches need a Service whose traffic they steer
                - rule: >-
                    !has(self.service) || !(has(self.blueGreen) && has(self.blueGreen.previewService) &&
                    self.blueGreen.previewService == self.service || has(self.canary) &&
                    has(self.canary.previewService) && self.canary.previewService == self.service)
                  fieldPath: .service
                  message: must differ from previewService
              properties:
                deployment:
                  description: The name of a Deployment in this namespace. It cannot be changed.
                  type: string
                  minLength: 1
                  maxLength: 253
                  x-kubernetes-validations: [{rule: self == oldSelf, message: field is immutable}]
                service: &service
                  description: The Service whose traffic is steered. It then reaches this Deployment's pods only.
                  type: string
                  minLength: 1
                  maxLength: 63
                canary:
                  description: Gives the new revision pods and traffic in steps. The stable one keeps all its pods meanwhile.
                  type: object
                  required: [steps]
                  properties:
                    previewService: &preview
                      <<: *service
                      description: A second Service, which reaches only the new revision during a release.
                    steps:
                      description: Taken in order. After the last, the new revision gets all pods and all traffic.
                      type: array
                      minItems: 1
                      maxItems: 100
                      x-kubernetes-validations:
                        - {rule: "self.exists(s, !has(s.pause))", message: "needs a step that is not a pause"}
                      items:
                        type: object
                        minProperties: 1
                        x-kubernetes-validations:
                          - rule: "!has(self.pause) || !(has(self.replicas) || has(self.weight) || has(self.header) || has(self.cookie))"
                            fieldPath: .pause
                            message: must be a step of its own
                          - rule: "!(has(self.header) && has(self.cookie))"
                            fieldPath: .cookie
                            message: a step matches either a header or a cookie
                        properties:
                          replicas:
                            description: >-
                              The new revision's pods: a number, or a percentage of the Deployment's replicas, rounded up.
                              If left out, they follow the weight.
                            x-kubernetes-int-or-string: true
                            minimum: 1
                            maximum: 100000
                            pattern: ^(100|[1-9][0-9]?)%$
                          weight:
                            description: >-
                              The new revision's percentage of requests, or of connections if the Service's port has no
                              appProtocol. If no step has a weight or a match, traffic follows the number of pods.
                            type: integer
                            minimum: 0
                            maximum: 100
                          header: &match
                            description: From this step on, requests with this header go to the new revision.
                            type: object
                            required: [name, value]
                            properties:
                              name: {type: string, maxLength: 256, pattern: "^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"}
                              value: {description: Compared exactly., type: string, maxLength: 1024, pattern: "^[!-~]([ -~]*[!-~])?$"}
                          cookie:
                            <<: *match
                            description: From this step on, requests with this cookie go to the new revision.
                          pause:
                            description: Waits. Without seconds, until `muster promote`.
                            type: object
                            properties:
                              seconds: &seconds
                                description: Counted from when the step before is in force on every node.
                                type: integer
                                minimum: 0
                                maximum: 31536000
                blueGreen:
                  description: Starts a full set of new pods, and moves all traffic to it at once on `muster promote`.
                  type: object
                  properties:
                    previewService: *preview
                    autoPromoteSeconds:
                      <<: *seconds
                      description: Switches by itself this long after the new pods are available.
                    keepOldSeconds:
                      <<: *seconds
                      description: How long the old pods run on after the switch. Until then undo and abort are instant.
                      default: 30
                abortIf:
                  description: Checks of the new revision. One that fails returns all traffic; one without data holds the step.
                  type: object
                  properties:
                    errorPercentAbove: &percent
                      description: The percentage of requests that fail or get a status of 500 or more.
                      type: number
                      minimum: 0
                      maximum: 100
                      exclusiveMaximum: true
                    errorPercentAboveStable:
                      <<: *percent
                      description: By how many points that percentage may exceed the stable revision's.
                    p99MillisecondsAbove:
                      description: The time within which 99% of answers begin.
                      type: number
                      minimum: 0
                    p99PercentAboveStable:
                      description: By what percentage that time may exceed the stable revision's; 50 allows 1.5 times.
                      type: number
                      minimum: 0
                    minRequests:
                      description: How many requests a revision must get in a step before errors and latency are judged.
                      type: integer
                      minimum: 1
                      maximum: 1000000000
                      default: 20
                    restartsAbove:
                      description: The restarts of all new pods together; 0 aborts on the first.
                      type: integer
                      minimum: 0
                      maximum: 1000000000
                    prometheus:
                      description: A query to the server given by `muster up --prometheus`. Any series out of bounds aborts.
                      type: object
                      required: [query]
                      x-kubernetes-validations:
                        - rule: has(self.above) || has(self.below)
                          message: give above, below or both
                      properties:
                        query:
                          description: PromQL. $NEW_HASH and $STABLE_HASH stand for the revisions' pod-template-hash labels.
                          type: string
                          minLength: 1
                          maxLength: 4096
                        above: {description: A greater value aborts., type: number}
                        below: {description: A smaller value aborts., type: number}
                        intervalSeconds: {description: The time between queries., type: integer, minimum: 1, maximum: 3600, default: 10}
                    jobFails:
                      description: The spec of a Job, which runs once the first new pods are available and must succeed.
                      type: object
                      required: [template]
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        template: {description: The Job's pod template., type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              description: Written by muster. Phase, step and weight are in force on every ready node.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                phase: {description: "Healthy, Progressing, Paused, Aborted or Invalid.", type: string}
                reason: {description: "What the phase is due to, in one word.", type: string}
                message: {description: "What the phase is due to, in a sentence.", type: string}
                step: {description: "The release's step, such as 2/5; the last one is the full switch.", type: string}
                weight: {description: The latest revision's percentage of the traffic., type: integer}
                stable: {description: The pod-template-hash of the revision that an abort returns to., type: string}
