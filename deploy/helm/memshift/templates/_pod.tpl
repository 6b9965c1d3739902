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
    {{- include "memshift.container" . | nindent 4 }}
{{- end }}

{{- define "memshift.container" -}}
{{- $ := first . }}{{ $name := last . }}{{ $values := $.Values }}{{ $role := get $values $name }}
{{- $answers := and (eq $name "corrector") (empty (include "memshift.workers" $)) }}
{{- $vllm := and $answers (eq $values.worker.engine "vllm") }}
{{- $gpus := int $role.gpus }}
{{- $http := ternary 7480 (get (dict "store" 7481 "corrector" 7482 "worker" 7480) $name) $answers }}
{{- $grpc := get (dict "store" 7470 "corrector" 7471) $name }}
{{- $env := mergeOverwrite (deepCopy $values.env) (ternary (dict "HOME" "/tmp") dict $vllm) (ternary $values.worker.env dict $answers) $role.env -}}
- name: {{ $name }}
  image: "{{ $values.image.repository }}:{{ $values.image.tag | default $.Chart.AppVersion }}{{ ternary "-vllm" (ternary "-cuda" "" (gt $gpus 0)) $vllm }}"
  imagePullPolicy: {{ $values.image.pullPolicy }}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  resources: {{ toJson (merge (deepCopy $role.resources) (ternary (dict "limits" (dict "nvidia.com/gpu" $gpus)) dict (gt $gpus 0))) }}
  # Until the services have stopped sending requests here.
  lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
  volumeMounts:
    - {name: tmp, mountPath: /tmp}
    - {name: shm, mountPath: /dev/shm}
    - {name: keys, mountPath: /etc/memshift/keys, readOnly: true}
    {{- if $values.tlsSecret }}
    - {name: tls, mountPath: /etc/memshift/tls, readOnly: true}
    {{- end }}
    - {{ ternary "{name: data, mountPath: /data}" "{name: models, mountPath: /models}" (eq $name "store") }}
  env:
    {{- if eq $name "store" }}
    {{- with $values.recordsSecret }}
    - {name: MEMSHIFT_RECORDS, valueFrom: {secretKeyRef: {name: {{ . }}, key: url}}}
    {{- end }}
    {{- else }}
    - {name: MEMSHIFT_API_KEY, valueFrom: {secretKeyRef: {name: {{ include "memshift.keysSecret" $ }}, key: service-key}}}
    - {name: HF_HOME, value: /models}
    {{- with $values.modelCache.tokenSecret }}
    - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: {{ . }}, key: HF_TOKEN}}}
    {{- end }}
    {{- end }}
    {{- range $key, $value := $env }}
    - {name: {{ $key | quote }}, value: {{ $value | quote }}}
    {{- end }}
  args:
    - {{ ternary "inference" $name $answers }}
    - --log-format=json
    - --keys=/etc/memshift/keys/keys.json
    - --http=0.0.0.0:{{ $http }}
    {{- with $grpc }}
    - --grpc=0.0.0.0:{{ . }}
    {{- end }}
    {{- if $values.tlsSecret }}
    - --tls-cert=/etc/memshift/tls/tls.crt
    - --tls-key=/etc/memshift/tls/tls.key
    - --tls-ca=/etc/memshift/tls/ca.crt
    {{- end }}
    {{- if eq $name "store" }}
    - --data=/data
    {{- else }}
    - {{ print "--model=" $values.model | quote }}
    - --drain-timeout={{ $values.drainTimeout }}
    - --device={{ ternary "cuda" "cpu" (gt $gpus 0) }}
    - --tensor-parallel={{ max $gpus 1 }}
    {{- end }}
    {{- if eq $name "corrector" }}
    - --store={{ include "memshift.name" (list $ "stores") }}:7470
    {{- else if eq $name "worker" }}
    - --corrector={{ include "memshift.name" (list $ "correctors") }}:7471
    {{- end }}
    {{- if $vllm }}
    {{- include "memshift.vllmArgs" $ | nindent 4 }}
    {{- end }}
  ports:
    - containerPort: {{ $http }}
    {{- with $grpc }}
    - containerPort: {{ . }}
    {{- end }}
  # It listens while it loads its model, and is ready after.
  startupProbe: {tcpSocket: {port: {{ $http }}}, periodSeconds: 2, failureThreshold: 900}
  livenessProbe:
    httpGet: {path: /livez, port: {{ $http }}, scheme: {{ ternary "HTTP" "HTTPS" (empty $values.tlsSecret) }}}
    timeoutSeconds: 10
    failureThreshold: 6
  readinessProbe:
    httpGet: {path: /healthz, port: {{ $http }}, scheme: {{ ternary "HTTP" "HTTPS" (empty $values.tlsSecret) }}}
    periodSeconds: 3
    timeoutSeconds: 3
{{- end }}

{{/* A GPU belongs to one container, so that image's entry point runs vLLM too, with what follows "--". */}}
{{- define "memshift.vllmArgs" -}}
{{- $extra := dict "corrector" "localhost:7471" }}
{{- if .Values.tlsSecret }}
{{- $extra = merge $extra (dict "tls_ca" "/etc/memshift/tls/ca.crt" "tls_cert" "/etc/memshift/tls/tls.crt" "tls_key" "/etc/memshift/tls/tls.key") }}
{{- end -}}
- --engine=vllm
- --engine-url=http://127.0.0.1:8000
- "--"
- {{ .Values.model | quote }}
- --host=127.0.0.1
- --port=8000
- --tensor-parallel-size={{ max .Values.corrector.gpus 1 }}
- --load-format=memshift
# The corrector's pool and chunks take a quarter of each GPU.
- --gpu-memory-utilization=0.68
- --kv-transfer-config
- {{ dict "kv_connector" "MemshiftConnector" "kv_connector_module_path" "memshift.vllm" "kv_role" "kv_consumer" "kv_load_failure_policy" "recompute" "kv_connector_extra_config" $extra | toJson | quote }}
{{- range .Values.worker.vllmArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
