{{- if and (gt (int .Values.store.replicas) 1) (not .Values.recordsSecret) }}
{{- fail "more than one store needs PostgreSQL: set recordsSecret" }}
{{- end }}
{{- $store := list . "store" -}}
apiVersion: apps/v1
kind: StatefulSet
{{ include "memshift.metadata" $store }}
spec:
  serviceName: {{ include "memshift.name" (list . "stores") }}
  replicas: {{ .Values.store.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "memshift.labels" $store | nindent 6 }}
  template: {{- include "memshift.pod" $store | nindent 4 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.store.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
        resources: {requests: {storage: {{ .Values.store.storage }}}}
