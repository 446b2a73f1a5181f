{{- if .Values.gateway.enabled }}
{{- $component := list . "gateway" }}
{{- $ca := printf "%s-ca" (include "outgate.name" $component) }}
{{- $self := eq .Values.certificates.source "self" }}
{{- if and (not .Values.gateway.caSecret) $self }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $ca).data }}
{{- if not $data }}
{{- $made := genCAWithKey "outgate gateway CA" 3650 (genPrivateKey "ecdsa") }}
{{- $data = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {{- include "outgate.metadata" (list . "gateway" "ca") | nindent 2 }}
type: kubernetes.io/tls
data: {{- pick $data "tls.crt" "tls.key" | toYaml | nindent 2 }}
{{- $namespaces := list }}
{{- range .Values.gateway.workloads }}
{{- $namespaces = append $namespaces .namespace }}
{{- end }}
{{- range uniq $namespaces }}
---
# The CA's certificate, for workloads to trust.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $ca }}
  namespace: {{ quote . }}
  labels: {{- include "outgate.labels" $component | nindent 4 }}
data:
  ca.pem: {{ get $data "tls.crt" | b64dec | toJson }}
{{- end }}
{{- else if not .Values.gateway.caSecret }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "outgate.metadata" (list . "gateway" "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: outgate gateway CA
  secretName: {{ $ca }}
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  # Never the operator's issuer: this CA signs for any name, so nothing but its workloads should trust it.
  issuerRef: {name: {{ include "outgate.name" (list . "issuer") }}-root}
{{- end }}
{{- if and .Values.gateway.tls.enabled (not .Values.gateway.tls.secret) }}
---
{{- if $self }}
apiVersion: v1
kind: Secret
metadata: {{- include "outgate.metadata" (list . "gateway" "tls") | nindent 2 }}
type: kubernetes.io/tls
data: {{- include "outgate.servingData" $component | nindent 2 }}
{{- else }}
{{ include "outgate.servingCertificate" $component }}
{{- end }}
{{- end }}
{{- end }}
