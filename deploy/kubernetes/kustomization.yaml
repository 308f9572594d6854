# Pressrun's cluster profile. PostgreSQL, NATS, S3 and the Secret `pressrun` are yours to provide:
# see docs/production.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pressrun

resources:
  - services.yaml
  - workers.yaml
  - console.yaml
  - front-door.yaml
  - network-policy.yaml
  - autoscaling.yaml  # Needs KEDA and Prometheus.

images:
  - name: pressrun
    # Set this to the name under which you pushed the image.
    newName: pressrun
    newTag: 0.1.0

configMapGenerator:
  - name: settings
    literals:
      - PRESSRUN_PUBLIC_URL=https://reports.example.com
      # Where the Ingress's pods are. Narrow this to your cluster's pod network.
      - PRESSRUN_CONSOLE_PROXIES=10.0.0.0/8
      - PRESSRUN_CATALOG_ADDRESS=catalog:7710
      - PRESSRUN_SCHEDULER_ADDRESS=scheduler:7710
      - PRESSRUN_REFRESHER_ADDRESS=refresher:7710
      - PRESSRUN_RENDERER_ADDRESS=renderer:7710
      - PRESSRUN_DELIVERY_ADDRESS=delivery:7710
      - PRESSRUN_SHUTDOWN_SECONDS=20
  - name: front-door
    files: [front-door/traefik.yaml, front-door/routes.yaml]

patches:
  - path: every-pod.yaml
    target: {kind: Deployment}
  - path: probes-and-metrics.yaml
    target: {kind: Deployment, labelSelector: "tier in (service, worker)"}
  - path: service-secrets.yaml
    target: {kind: Deployment, labelSelector: tier=service}
