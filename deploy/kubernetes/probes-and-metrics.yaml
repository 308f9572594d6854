# Merged into the services and workers. The probes ask only whether the process answers: it waits
# out an outage of PostgreSQL, NATS or S3 by itself, and a restart would not help.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7712"
    spec:
      containers:
        - name: main
          env:
            - {name: PRESSRUN_METRICS_ADDRESS, value: "0.0.0.0:7712"}
          ports:
            - {name: metrics, containerPort: 7712}
          startupProbe:  # Long enough for a migration.
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
