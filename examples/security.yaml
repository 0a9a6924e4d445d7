# An account for a CI job that may deploy to one namespace, and a policy that keeps it from running privileged pods. Try:
#   kubectl run root --image=localhost/muster-hello:v1 --privileged --as=system:serviceaccount:default:deployer
apiVersion: v1
kind: ServiceAccount
metadata:
  name: deployer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: deployer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {kind: ServiceAccount, name: deployer, namespace: default}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: no-way-to-the-host
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/ephemeralcontainers]
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([]) + object.spec.?ephemeralContainers.orValue([])
  validations:
    - expression: >-
        variables.containers.all(c, !c.?securityContext.?privileged.orValue(false)
          && size(c.?securityContext.?capabilities.?add.orValue([])) == 0)
      message: containers may not be privileged or add capabilities
    - expression: object.spec.?volumes.orValue([]).all(volume, !has(volume.hostPath))
      message: pods may not mount host paths
    - expression: "![object.spec.?hostNetwork, object.spec.?hostPID, object.spec.?hostIPC].exists(shared, shared.orValue(false))"
      message: pods may not share the host's namespaces
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: no-way-to-the-host
spec:
  policyName: no-way-to-the-host
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: default}
