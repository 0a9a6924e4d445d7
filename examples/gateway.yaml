# Two versions of the built-in image behind a Gateway on port 8088 of the node:
#   curl localhost:8088                       # v1 nine times in ten, v2 once
#   curl -H 'X-Canary: yes' localhost:8088    # always v2
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: hello
spec:
  gatewayClassName: muster
  listeners:
    - {name: http, protocol: HTTP, port: 8088}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: hello
spec:
  parentRefs:
    - name: hello
  rules:
    - matches:
        - headers:
            - {name: X-Canary, value: "yes"}
      backendRefs:
        - {name: hello-v2, port: 80}
    - backendRefs:
        - {name: hello-v1, port: 80, weight: 9}
        - {name: hello-v2, port: 80, weight: 1}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello-v1
spec:
  selector:
    matchLabels: {app: hello-v1}
  template:
    metadata:
      labels: {app: hello-v1}
    spec:
      containers:
        - name: hello
          image: localhost/muster-hello:v1
          readinessProbe:
            httpGet: {path: /, port: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: hello-v1
spec:
  selector: {app: hello-v1}
  ports:
    - {port: 80, targetPort: 8080, appProtocol: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello-v2
spec:
  selector:
    matchLabels: {app: hello-v2}
  template:
    metadata:
      labels: {app: hello-v2}
    spec:
      containers:
        - name: hello
          image: localhost/muster-hello:v2
          readinessProbe:
            httpGet: {path: /, port: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: hello-v2
spec:
  selector: {app: hello-v2}
  ports:
    - {port: 80, targetPort: 8080, appProtocol: http}
