# The one address of the gRPC API. Expose this Service, and none of those in services.yaml.
apiVersion: apps/v1
kind: Deployment
metadata: {name: front-door, labels: {tier: edge}}
spec:
  replicas: 2
  selector: {matchLabels: {app: front-door}}
  template:
    metadata: {labels: {app: front-door, tier: edge}}
    spec:
      containers:
        - name: main
          image: traefik:v3.7
          ports: [{name: grpc, containerPort: 7710}, {name: health, containerPort: 7712}]
          volumeMounts: [{name: routes, mountPath: /etc/traefik, readOnly: true}]
          resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 512Mi}}
          readinessProbe:
            httpGet: {path: /ping, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /ping, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
      volumes: [{name: routes, configMap: {name: front-door}}]
---
apiVersion: v1
kind: Service
metadata: {name: front-door}
spec:
  selector: {app: front-door}
  ports: [{name: grpc, port: 7710}]
