{{/* Those that take a role are called as: include NAME (list $ "store") */}}

{{- define "memshift.name" -}}
{{- $release := (first .).Release.Name -}}
{{ ternary $release (print $release "-memshift") (contains "memshift" $release) | trunc 40 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "memshift.release" -}}
app.kubernetes.io/name: memshift
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "memshift.labels" -}}
{{ include "memshift.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "memshift.metadata" -}}
metadata:
  name: {{ include "memshift.name" . }}
  labels: {{- include "memshift.labels" . | nindent 4 }}
{{- end }}

{{- define "memshift.keysSecret" -}}
{{ .Values.keysSecret | default (include "memshift.name" (list . "keys")) }}
{{- end }}

{{/* Empty if each corrector answers chats itself. */}}
{{- define "memshift.workers" -}}
{{- with .Values.worker }}{{ if and (eq .engine "built-in") (or (gt (int .replicas) 0) .autoscaling.enabled) }}worker{{ end }}{{ end }}
{{- end }}

{{/* The roles that have pods of their own. */}}
{{- define "memshift.pods" -}}
store corrector{{ with include "memshift.workers" . }} {{ . }}{{ end }}
{{- end }}
