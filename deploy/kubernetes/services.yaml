# The five services. The patches in kustomization.yaml add what they have in common.
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog, labels: {tier: service}}
spec:
  replicas: 2
  selector: {matchLabels: {app: catalog}}
  template:
    metadata: {labels: {app: catalog, tier: service}}
    spec:
      containers:
        - name: main
          image: pressrun
          args: [serve, catalog, --listen, "0.0.0.0:7710"]
          ports: [{name: grpc, containerPort: 7710}]
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: catalog}
spec:
  selector: {app: catalog}
  ports: [{name: grpc, port: 7710}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: scheduler, labels: {tier: service}}
spec:
  replicas: 2
  selector: {matchLabels: {app: scheduler}}
  template:
    metadata: {labels: {app: scheduler, tier: service}}
    spec:
      containers:
        - name: main
          image: pressrun
          args: [serve, scheduler, --listen, "0.0.0.0:7710"]
          ports: [{name: grpc, containerPort: 7710}]
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: scheduler}
spec:
  selector: {app: scheduler}
  ports: [{name: grpc, port: 7710}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: refresher, labels: {tier: service}}
spec:
  replicas: 2
  selector: {matchLabels: {app: refresher}}
  template:
    metadata: {labels: {app: refresher, tier: service}}
    spec:
      containers:
        - name: main
          image: pressrun
          args: [serve, refresher, --listen, "0.0.0.0:7710"]
          ports: [{name: grpc, containerPort: 7710}]
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: refresher}
spec:
  selector: {app: refresher}
  ports: [{name: grpc, port: 7710}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: renderer, labels: {tier: service}}
spec:
  replicas: 2
  selector: {matchLabels: {app: renderer}}
  template:
    metadata: {labels: {app: renderer, tier: service}}
    spec:
      containers:
        - name: main
          image: pressrun
          args: [serve, renderer, --listen, "0.0.0.0:7710"]
          ports: [{name: grpc, containerPort: 7710}]
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: renderer}
spec:
  selector: {app: renderer}
  ports: [{name: grpc, port: 7710}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: delivery, labels: {tier: service}}
spec:
  replicas: 2
  selector: {matchLabels: {app: delivery}}
  template:
    metadata: {labels: {app: delivery, tier: service}}
    spec:
      containers:
        - name: main
          image: pressrun
          args: [serve, delivery, --listen, "0.0.0.0:7710"]
          ports: [{name: grpc, containerPort: 7710}]
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: delivery}
spec:
  selector: {app: delivery}
  ports: [{name: grpc, port: 7710}]
