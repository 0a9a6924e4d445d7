# A full set of new pods answers on the Service blog-preview until you switch. For 10 minutes after, undo is instant.
#   kubectl set image deployment/blog hello=localhost/muster-hello:v2
#   muster promote deployment/blog
#   kubectl rollout undo deployment/blog
apiVersion: apps/v1
kind: Deployment
metadata:
  name: blog
spec:
  replicas: 4
  selector:
    matchLabels: {app: blog}
  template:
    metadata:
      labels: {app: blog}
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
  name: blog
spec:
  type: NodePort
  selector: {app: blog}
  ports:
    - {port: 80, targetPort: 8080, appProtocol: http}
---
apiVersion: v1
kind: Service
metadata:
  name: blog-preview
spec:
  type: NodePort
  selector: {app: blog}
  ports:
    - {port: 80, targetPort: 8080, appProtocol: http}
---
apiVersion: muster.dev/v1alpha1
kind: RolloutPolicy
metadata:
  name: blog
spec:
  deployment: blog
  service: blog
  blueGreen:
    previewService: blog-preview
    keepOldSeconds: 600
  abortIf:
    errorPercentAbove: 5
