# The guest has no registry, so these run its own shell inside the built-in image.
apiVersion: v1
kind: Pod
metadata: {name: slow-to-stop}
spec:
  containers:
    - name: app
      image: localhost/muster-hello:v1
      command: [/usr/bin/sh, -c, 'trap "sleep 3; touch /evidence/stopped; exit" TERM; echo >>/evidence/starts; sleep 9999 & wait']
      volumeMounts: [{name: usr, mountPath: /usr}, {name: lib, mountPath: /lib}, {name: evidence, mountPath: /evidence}]
  volumes:
    - {name: usr, hostPath: {path: /usr}}
    - {name: lib, hostPath: {path: /usr/lib}}
    - {name: evidence, hostPath: {path: /evidence}}
---
apiVersion: v1
kind: Pod
metadata: {name: greedy}
spec:
  restartPolicy: Never
  containers:
    - name: app
      image: localhost/muster-hello:v1
      command: [/usr/bin/tail, /dev/zero]
      resources: {limits: {memory: 32Mi, cpu: 500m}}
      volumeMounts: [{name: usr, mountPath: /usr}, {name: lib, mountPath: /lib}]
  volumes:
    - {name: usr, hostPath: {path: /usr}}
    - {name: lib, hostPath: {path: /usr/lib}}
---
apiVersion: v1
kind: Pod
metadata: {name: hello, labels: {app: hello}}
spec:
  containers: [{name: app, image: "localhost/muster-hello:v1"}]
---
apiVersion: v1
kind: Service
metadata: {name: hello}
spec:
  type: NodePort
  selector: {app: hello}
  ports: [{port: 80, targetPort: 8080, nodePort: 30080}]
