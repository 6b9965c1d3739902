{{- define "memshift.pod" -}}
{{- $ := first . }}{{ $name := last . }}{{ $role := get $.Values $name -}}
metadata:
  labels: {{- include "memshift.labels" . | nindent 4 }}
spec:
  # Their variables would start with MEMSHIFT_, as the flags' do.
  enableServiceLinks: false
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: {{ add $.Values.drainTimeout 15 }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
  nodeSelector: {{ toJson $role.nodeSelector }}
  tolerations: {{ toJson $role.tolerations }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "memshift.labels" . | nindent 10 }}
  volumes:
    - {name: tmp, emptyDir: {}}
    - {name: shm, emptyDir: {medium: Memory}}
    - {name: keys, secret: {secretName: {{ include "memshift.keysSecret" $ }}, items: [{key: keys.json, path: keys.json}]}}
    {{- with $.Values.tlsSecret }}
    - {name: tls, secret: {secretName: {{ . }}}}
    {{- end }}
    {{- if ne $name "store" }}
    - name: models
      {{- with $.Values.modelCache.existingClaim }}
      persistentVolumeClaim: {claimName: {{ . }}}
      {{- else }}
      emptyDir: {}
      {{- end }}
    {{- end }}
  containers:
    {{- include "memshift.role" . | nindent 4 }}
    {{- if and (eq $name "corrector") (eq $.Values.worker.engine "vllm") }}
    {{- include "memshift.role" (list $ "worker") | nindent 4 }}
    {{- include "memshift.vllm" $ | nindent 4 }}
    {{- end }}
{{- end }}

{{/* What all containers share. Takes root, name, suffix (of the image's tag), gpus, resources, env and pause. */}}
{{- define "memshift.container" -}}
{{- $values := .root.Values -}}
name: {{ .name }}
image: "{{ $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}{{ .suffix }}"
imagePullPolicy: {{ $values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ toJson (merge (deepCopy .resources) (ternary (dict "limits" (dict "nvidia.com/gpu" .gpus)) dict (gt .gpus 0))) }}
# Until the services have stopped sending requests here.
lifecycle: {preStop: {exec: {command: [sleep, "{{ .pause }}"]}}}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: shm, mountPath: /dev/shm}
  - {name: keys, mountPath: /etc/memshift/keys, readOnly: true}
  {{- if $values.tlsSecret }}
  - {name: tls, mountPath: /etc/memshift/tls, readOnly: true}
  {{- end }}
  - {{ ternary "{name: data, mountPath: /data}" "{name: models, mountPath: /models}" (eq .name "store") }}
env:
  {{- if eq .name "store" }}
  {{- with $values.recordsSecret }}
  - {name: MEMSHIFT_RECORDS, valueFrom: {secretKeyRef: {name: {{ . }}, key: url}}}
  {{- end }}
  {{- else }}
  - {name: MEMSHIFT_API_KEY, valueFrom: {secretKeyRef: {name: {{ include "memshift.keysSecret" .root }}, key: service-key}}}
  - {name: HF_HOME, value: /models}
  {{- with $values.modelCache.tokenSecret }}
  - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: {{ . }}, key: HF_TOKEN}}}
  {{- end }}
  {{- end }}
  {{- range $name, $value := mergeOverwrite (deepCopy $values.env) .env }}
  - {name: {{ $name | quote }}, value: {{ $value | quote }}}
  {{- end }}
{{- end }}

{{- define "memshift.role" -}}
{{- $ := first . }}{{ $name := last . }}{{ $role := get $.Values $name }}
{{- $vllm := eq $.Values.worker.engine "vllm" }}{{ $relays := and $vllm (eq $name "worker") }}
{{- $gpus := ternary 0 (int $role.gpus) $relays }}
{{- $http := get (dict "store" 7481 "corrector" 7482 "worker" 7480) $name }}
{{- $grpc := get (dict "store" 7470 "corrector" 7471) $name }}
{{- $pause := ternary 8 5 (and $vllm (eq $name "corrector")) -}}
- {{ include "memshift.container" (dict "root" $ "name" $name "suffix" (ternary "-cuda" "" (gt $gpus 0)) "gpus" $gpus "resources" (ternary dict $role.resources $relays) "env" $role.env "pause" $pause) | indent 2 | trim }}
  args:
    - {{ $name }}
    - --log-format=json
    - --keys=/etc/memshift/keys/keys.json
    - --http=0.0.0.0:{{ $http }}
    {{- with $grpc }}
    - --grpc=0.0.0.0:{{ . }}
    {{- end }}
    {{- if $.Values.tlsSecret }}
    - --tls-cert=/etc/memshift/tls/tls.crt
    - --tls-key=/etc/memshift/tls/tls.key
    - --tls-ca=/etc/memshift/tls/ca.crt
    {{- end }}
    {{- if eq $name "store" }}
    - --data=/data
    {{- else }}
    - {{ print "--model=" $.Values.model | quote }}
    - --drain-timeout={{ $.Values.drainTimeout }}
    - --device={{ ternary "cuda" "cpu" (gt $gpus 0) }}
    - --tensor-parallel={{ max $gpus 1 }}
    {{- end }}
    {{- if eq $name "corrector" }}
    - --store={{ include "memshift.name" (list $ "stores") }}:7470
    {{- else if $relays }}
    - --corrector=localhost:7471
    - --engine=vllm
    - --engine-url=http://127.0.0.1:8000
    {{- else if eq $name "worker" }}
    - --corrector={{ include "memshift.name" (list $ "correctors") }}:7471
    {{- end }}
  ports:
    - containerPort: {{ $http }}
    {{- with $grpc }}
    - containerPort: {{ . }}
    {{- end }}
  # It listens while it loads its model, and is ready after.
  startupProbe: {tcpSocket: {port: {{ $http }}}, periodSeconds: 2, failureThreshold: 900}
  livenessProbe:
    httpGet: {path: /livez, port: {{ $http }}, scheme: {{ ternary "HTTP" "HTTPS" (empty $.Values.tlsSecret) }}}
    timeoutSeconds: 10
    failureThreshold: 6
  readinessProbe:
    httpGet: {path: /healthz, port: {{ $http }}, scheme: {{ ternary "HTTP" "HTTPS" (empty $.Values.tlsSecret) }}}
    periodSeconds: 3
    timeoutSeconds: 3
{{- end }}

{{- define "memshift.vllm" -}}
{{- $worker := .Values.worker }}{{ $extra := dict "corrector" "localhost:7471" }}
{{- if .Values.tlsSecret }}
{{- $extra = merge $extra (dict "tls_ca" "/etc/memshift/tls/ca.crt" "tls_cert" "/etc/memshift/tls/tls.crt" "tls_key" "/etc/memshift/tls/tls.key") }}
{{- end -}}
- {{ include "memshift.container" (dict "root" . "name" "vllm" "suffix" "-vllm" "gpus" (int $worker.gpus) "resources" $worker.resources "env" (merge (deepCopy $worker.env) (dict "HOME" "/tmp")) "pause" (add .Values.drainTimeout 5)) | indent 2 | trim }}
  command: [vllm, serve]
  args:
    - {{ .Values.model | quote }}
    - --host=127.0.0.1
    - --port=8000
    - --tensor-parallel-size={{ max $worker.gpus 1 }}
    - --kv-transfer-config
    - {{ dict "kv_connector" "MemshiftConnector" "kv_connector_module_path" "memshift.vllm" "kv_role" "kv_consumer" "kv_load_failure_policy" "recompute" "kv_connector_extra_config" $extra | toJson | quote }}
    {{- range $worker.vllmArgs }}
    - {{ quote . }}
    {{- end }}
{{- end }}
