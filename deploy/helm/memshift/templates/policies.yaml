{{- $policy := .Values.networkPolicy }}
{{- range $name := splitList " " (include "memshift.pods" .) }}
{{- $role := list $ $name }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "memshift.metadata" $role }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "memshift.labels" $role | nindent 6 }}
{{- if $policy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "memshift.metadata" $role }}
spec:
  podSelector:
    matchLabels: {{- include "memshift.labels" $role | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "memshift.release" $ | nindent 14 }}
      ports: [port: 7470, port: 7471]
    - from: {{ toJson $policy.clients }}
      ports: [port: 7470, port: 7471, port: 7480, port: 7481]
    - from: {{ toJson $policy.scrapers }}
      ports: [port: 7480, port: 7481, port: 7482]
{{- end }}
{{- end }}
