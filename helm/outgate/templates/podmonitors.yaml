{{- $wanted := dict "gateway" .Values.gateway.enabled "sidecar" (and .Values.webhook.enabled .Values.webhook.sidecar.exposeMetrics) }}
{{- range $component, $present := $wanted }}
{{- if and $present $.Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "outgate.metadata" (list $ $component) | nindent 2 }}
    {{- with $.Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- if eq $component "gateway" }}
  selector:
    matchLabels: {{- include "outgate.selector" (list $ $component) | nindent 6 }}
  {{- else }}
  namespaceSelector: {any: true}
  selector:
    matchLabels: {outgate/sidecar: "true"}
  {{- end }}
  podMetricsEndpoints:
    - {port: outgate-admin, path: /metrics, interval: {{ $.Values.podMonitor.interval }}}
{{- end }}
{{- end }}
