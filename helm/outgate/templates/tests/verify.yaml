{{- /* Runs `outgate verify` as a workload: once behind an injected sidecar, and once behind the gateway. */}}
{{- $canaries := list }}
{{- range .Values.test.canaries }}
{{- $canaries = append $canaries (printf "--canary=%s" .) }}
{{- end }}
{{- $gateway := include "outgate.name" (list . "gateway") }}
{{- range $mode := list "webhook" "gateway" }}
{{- if (get $.Values $mode).enabled }}
{{- $component := list $ (printf "%s-test" $mode) }}
{{- $name := include "outgate.name" $component }}
{{- if eq $mode "webhook" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: outgate-manifest-{{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "outgate.labels" $component | nindent 4 }}
data:
  outgate.yaml: "version: 1\n"
{{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "outgate.metadata" $component | nindent 2 }}
    {{- if eq $mode "webhook" }}
    outgate/manifest: {{ $name }}
    {{- end }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    kubectl.kubernetes.io/default-container: verify
spec:
  {{- include "outgate.once" $component | nindent 2 }}
  containers:
    - name: verify
      {{- include "outgate.container" $ | nindent 6 }}
      {{- include "outgate.onceResources" $ | nindent 6 }}
      {{- if eq $mode "webhook" }}
      args: {{ concat (list "verify" "--manifest=/manifest/outgate.yaml") $canaries | toJson }}
      {{- else }}
      args: {{ concat (list "verify" "--manifest=/manifest/helm-test.yaml") $canaries | toJson }}
      env:
        # The pod has no DNS, so it takes the Service's address from the kubelet.
        - name: HTTPS_PROXY
          value: http://helm-test:helm-test@$({{ $gateway | upper | replace "-" "_" }}_PORT_3128_TCP_ADDR):3128
      {{- end }}
      volumeMounts:
        - {name: manifest, mountPath: /manifest, readOnly: true}
  volumes:
    - name: manifest
      {{- if eq $mode "webhook" }}
      configMap: {name: outgate-manifest-{{ $name }}}
      {{- else }}
      configMap:
        name: {{ $gateway }}-tenants
        items: [{key: helm-test.yaml, path: helm-test.yaml}]
      {{- end }}
{{- end }}
{{- end }}
