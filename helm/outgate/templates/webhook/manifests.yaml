{{- range $name, $entry := .Values.webhook.manifests }}
{{- range $entry.namespaces }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: outgate-manifest-{{ $name }}
  namespace: {{ quote . }}
  labels: {{- include "outgate.labels" (list $ "sidecar") | nindent 4 }}
  {{- if or $entry.credentialsSecret $entry.caSecret }}
  annotations:
    {{- with $entry.credentialsSecret }}
    outgate/credentials-secret: {{ . }}
    {{- end }}
    {{- with $entry.caSecret }}
    outgate/ca-secret: {{ . }}
    {{- end }}
  {{- end }}
data:
  outgate.yaml: {{ include "outgate.text" $entry.manifest }}
  {{- range $file, $content := $entry.files }}
  {{ quote $file }}: {{ include "outgate.text" $content }}
  {{- end }}
{{- end }}
{{- end }}
