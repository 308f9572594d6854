# Traefik's start-up settings as Pressrun's front door. Its routes are in routes.yaml.
global:
  checkNewVersion: false
  sendAnonymousUsage: false
entryPoints:
  grpc:
    address: ":7710"
    transport:
      respondingTimeouts:
        readTimeout: 0  # Uploads and watches last as long as they need.
  health:
    address: ":7712"
ping:
  entryPoint: health
providers:
  file:
    filename: /etc/traefik/routes.yaml
