{{- if not .Values.keysSecret }}
{{- $earlier := dig "data" dict (lookup "v1" "Secret" .Release.Namespace (include "memshift.keysSecret" .)) }}
{{- $service := randAlphaNum 40 }}{{ $write := randAlphaNum 40 }}
{{- $keys := list (dict "sha256" (sha256sum $service) "role" "service") (dict "sha256" (sha256sum $write) "role" "write" "tenant" "default") -}}
apiVersion: v1
kind: Secret
{{ include "memshift.metadata" (list . "keys") }}
# An upgrade keeps them, with any that were added.
data: {{ $earlier | default (dict "service-key" (b64enc $service) "write-key" (b64enc $write) "keys.json" (dict "version" 1 "keys" $keys | toJson | b64enc)) | toJson }}
{{- end }}
