{{- range $name := rest (splitList " " (include "memshift.pods" .)) }}
{{- $role := list $ $name }}{{ $values := get $.Values $name }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "memshift.metadata" $role }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  # A new pod cannot count on a spare GPU.
  strategy: {rollingUpdate: {maxUnavailable: 1}}
  selector:
    matchLabels: {{- include "memshift.labels" $role | nindent 6 }}
  template: {{- include "memshift.pod" $role | nindent 4 }}
{{- if $values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "memshift.metadata" $role }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "memshift.name" $role }}}
  minReplicas: {{ max $values.replicas 1 }}
  maxReplicas: {{ $values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: {{ ternary "memshift_corrector_running_prefills" "memshift_worker_running_requests" (and (eq $name "corrector") (ne (include "memshift.workers" $) "")) }}}
        target: {type: AverageValue, averageValue: {{ $values.autoscaling.queueDepth | quote }}}
{{- end }}
{{- end }}
