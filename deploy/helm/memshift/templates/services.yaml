# For platforms.
apiVersion: v1
kind: Service
{{ include "memshift.metadata" (list . "memory") }}
spec:
  selector: {{- include "memshift.labels" (list . "store") | nindent 4 }}
  ports: [{name: grpc, port: 7470}, {name: http, port: 7481}]
---
apiVersion: v1
kind: Service
{{ include "memshift.metadata" (list . "chat") }}
spec:
  selector: {{- include "memshift.labels" (list . (last (splitList " " (include "memshift.pods" .)))) | nindent 4 }}
  ports: [{name: http, port: 7480}]
{{- range $name, $ports := dict "store" (list 7470 7481) "corrector" (list 7471 (ternary 7480 7482 (empty (include "memshift.workers" .)))) }}
---
# For the roles, which look up every pod and ask each whether it is ready.
apiVersion: v1
kind: Service
{{ include "memshift.metadata" (list $ (print $name "s")) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "memshift.labels" (list $ $name) | nindent 4 }}
  ports: [{name: grpc, port: {{ first $ports }}}, {name: http, port: {{ last $ports }}}]
{{- end }}
