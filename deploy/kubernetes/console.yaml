# The web console. Point an Ingress with TLS at this Service.
apiVersion: apps/v1
kind: Deployment
metadata: {name: console, labels: {tier: edge}}
spec:
  replicas: 2
  selector: {matchLabels: {app: console}}
  template:
    metadata: {labels: {app: console, tier: edge}}
    spec:
      containers:
        - name: main
          image: pressrun
          args: [serve, console, --listen, "0.0.0.0:7711"]
          ports: [{name: http, containerPort: 7711}]
          env:
            - name: PRESSRUN_SERVICE_TOKEN
              valueFrom: {secretKeyRef: {name: pressrun, key: PRESSRUN_SERVICE_TOKEN}}
          resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 1Gi}}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
---
apiVersion: v1
kind: Service
metadata: {name: console}
spec:
  selector: {app: console}
  ports: [{name: http, port: 7711}]
