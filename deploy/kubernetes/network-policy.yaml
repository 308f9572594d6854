# Only Pressrun's own pods reach the services. Metrics stay open to the cluster, for Prometheus.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: inside-only}
spec:
  podSelector:
    matchExpressions: [{key: tier, operator: In, values: [service, worker]}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: tier, operator: In, values: [service, worker, edge]}]
      ports: [{port: 7710}]
    - ports: [{port: 7712}]
