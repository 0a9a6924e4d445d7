# A Deployment that returns to its last good revision by itself, and whose configuration is part of each revision. Try:
#   kubectl set image deployment/shop shop=localhost/no-such-image
#   kubectl patch configmap shop -p '{"data": {"GREETING": "hello again"}}'
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  GREETING: hello
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  annotations:
    muster.dev/rollback: auto
    muster.dev/config: versioned
spec:
  replicas: 2
  progressDeadlineSeconds: 60
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: shop
          image: localhost/muster-hello:v1
          envFrom:
            - configMapRef: {name: shop}
          readinessProbe:
            httpGet: {path: /, port: 8080}
