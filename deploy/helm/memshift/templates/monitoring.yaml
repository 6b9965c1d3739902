{{- if .Values.monitoring.enabled }}
{{- $name := include "memshift.name" (list . "monitoring") -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: {{ $name }}, labels: {{ toJson .Values.monitoring.labels }}}
spec:
  selector:
    matchLabels: {{- include "memshift.release" . | nindent 6 }}
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [stores, {{ if include "memshift.workers" . }}correctors, {{ end }}chat]}]
  jobLabel: app.kubernetes.io/name
  endpoints:
    - port: http
      {{- with .Values.tlsSecret }}
      scheme: https
      tlsConfig:
        ca: {secret: {name: {{ . }}, key: ca.crt}}
        serverName: {{ include "memshift.name" (list $ "chat") }}
      {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: {{ $name }}, labels: {{ toJson .Values.monitoring.labels }}}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}, labels: {grafana_dashboard: "1"}}
data:
  memshift.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
