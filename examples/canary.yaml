# One new pod gets 2% of the requests until you approve, then half of them for 10 s, then all. Errors abort.
#   kubectl set image deployment/shop hello=localhost/muster-hello:v2
#   muster watch deployment/shop
#   muster promote deployment/shop
# The checks need requests to judge, so keep some coming:
#   ip=$(kubectl get service shop -o jsonpath='{.spec.clusterIP}'); while sleep 0.01; do curl -s $ip; done
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 4
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: hello
          image: localhost/muster-hello:v1
          ports:
            - containerPort: 8080
          readinessProbe:
            httpGet: {path: /, port: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  type: NodePort
  selector: {app: shop}
  ports:
    - {port: 80, targetPort: 8080, appProtocol: http}
---
apiVersion: muster.dev/v1alpha1
kind: RolloutPolicy
metadata:
  name: shop
spec:
  deployment: shop
  service: shop
  canary:
    steps:
      - {replicas: 1, weight: 2, header: {name: X-Canary, value: "yes"}}
      - pause: {}
      - weight: 50
      - pause: {seconds: 10}
  abortIf:
    errorPercentAbove: 5
    minRequests: 10
    restartsAbove: 0
