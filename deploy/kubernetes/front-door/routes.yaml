# The front door's routes, for Kubernetes, Compose and `make cluster` alike. A Go template that
# reads Pressrun's own variables: each service's address, the keepalive, and the three TLS files.
{{- $services := list "catalog" "scheduler" "refresher" "renderer" "delivery" }}
{{- $certificate := env "PRESSRUN_TLS_CERT_FILE" }}
{{- $keepalive := env "PRESSRUN_RPC_KEEPALIVE_SECONDS" | default "20" }}
http:
  routers:
{{- range $services }}
    {{ . }}:
      # The service's public calls, and health checks that name it in a header. The catalog also
      # takes the other health checks, and reflection.
      rule: >-
        (PathRegexp(`^/pressrun\.api\.{{ . }}\.v1\.[A-Za-z]+Service/[A-Za-z]+$`)
        && !PathRegexp(`(Internal|OutputUpload)Service/`))
        || (PathRegexp(`^/grpc\.health\.v1\.Health/[A-Za-z]+$`)
        && Header(`pressrun-service`, `{{ . }}`))
        {{- if eq . "catalog" }}
        || PathRegexp(`^/grpc\.(health\.v1\.Health|reflection\.v1(alpha)?\.ServerReflection)/[A-Za-z]+$`)
        {{- end }}
      priority: {{ if eq . "catalog" }}1{{ else }}2{{ end }}
      entryPoints: [grpc]
      middlewares: [outsider]
      service: {{ . }}
      {{- if $certificate }}
      tls: {}
      {{- end }}
{{- end }}
  middlewares:
    outsider:
      headers:
        customRequestHeaders:
          pressrun-act-as: ""  # Removed: from outside, the service token opens nothing.
  services:
{{- range $services }}
    {{- $address := env (printf "PRESSRUN_%s_ADDRESS" (upper .)) }}
    {{ . }}:
      loadBalancer:
        serversTransport: inside
        servers:
          - url: {{ if hasPrefix "tls://" $address }}https{{ else }}h2c{{ end }}://{{ trimPrefix "tls://" $address }}
{{- end }}
  serversTransports:
    inside:
      forwardingTimeouts:
        dialTimeout: 5s
        # Pings, which end the calls to a service whose host has vanished.
        readIdleTimeout: {{ $keepalive }}s
        pingTimeout: {{ $keepalive }}s
      {{- with env "PRESSRUN_TLS_CA_FILE" }}
      rootCAs: [{{ quote . }}]
      {{- end }}
{{- if $certificate }}
tls:
  stores:
    default:
      defaultCertificate:
        certFile: {{ quote $certificate }}
        keyFile: {{ env "PRESSRUN_TLS_KEY_FILE" | default $certificate | quote }}
{{- end }}
