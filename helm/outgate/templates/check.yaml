{{- /* Lays the manifests out as their pods will see them, and checks them before anything else is changed. */}}
{{- $files := dict }}
{{- $manifests := list }}
{{- range $name, $entry := .Values.webhook.manifests }}
{{- $manifests = append $manifests (printf "manifests/%s/outgate.yaml" $name) }}
{{- $_ := set $files (last $manifests) $entry.manifest }}
{{- range $file, $content := $entry.files }}
{{- $_ := set $files (printf "manifests/%s/%s" $name $file) $content }}
{{- end }}
{{- end }}
{{- range $name, $manifest := .Values.gateway.tenants }}
{{- $manifests = append $manifests (printf "tenants/%s.yaml" $name) }}
{{- $_ := set $files (last $manifests) $manifest }}
{{- end }}
{{- range $file, $content := .Values.gateway.files }}
{{- $_ := set $files (printf "files/%s" $file) $content }}
{{- end }}
{{- if and .Values.check.enabled $manifests }}
{{- $component := list . "check" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "outgate.metadata" $component | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  {{- range $path, $content := $files }}
  {{ replace "/" "_" $path }}: {{ include "outgate.text" $content }}
  {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "outgate.metadata" $component | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "outgate.labels" $component | nindent 8 }}
    spec:
      {{- include "outgate.once" $component | nindent 6 }}
      containers:
        - name: check
          {{- include "outgate.container" . | nindent 10 }}
          {{- include "outgate.onceResources" . | nindent 10 }}
          workingDir: /etc/outgate
          args: {{ concat (.Values.check.strict | ternary (list "check" "--strict") (list "check")) $manifests | toJson }}
          volumeMounts:
            - {name: manifests, mountPath: /etc/outgate, readOnly: true}
      volumes:
        - name: manifests
          configMap:
            name: {{ include "outgate.name" $component }}
            items:
              {{- range $path, $content := $files }}
              - {key: {{ replace "/" "_" $path }}, path: {{ $path }}}
              {{- end }}
{{- end }}
