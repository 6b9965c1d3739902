{{- if not .Values.keysSecret }}
{{- $name := include "memshift.keysSecret" . }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "memshift.metadata" (list . "keys") }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "memshift.metadata" (list . "keys") }}
  annotations: {{ toJson $hook }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [patch], resourceNames: [{{ $name }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "memshift.metadata" (list . "keys") }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: batch/v1
kind: Job
{{ include "memshift.metadata" (list . "keys") }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.store.nodeSelector }}
      tolerations: {{ toJson .Values.store.tolerations }}
      volumes: [{name: tmp, emptyDir: {medium: Memory}}]
      containers:
        - name: keys
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
          env:
            - {name: SECRET, value: {{ $name }}}
            - {name: API, value: "https://kubernetes.default.svc"}
            - {name: ACCOUNT, value: /var/run/secrets/kubernetes.io/serviceaccount}
          command: [sh, -c, {{ .Files.Get "make-keys.sh" | quote }}]
{{- end }}
