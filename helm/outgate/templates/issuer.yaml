{{- /* A long-lived CA signs the serving certificates, so that a renewal needs no change on the clients' side. */}}
{{- if eq .Values.certificates.source "cert-manager" }}
{{- $name := include "outgate.name" (list . "issuer") }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "outgate.metadata" (list . "issuer" "root") | nindent 2 }}
spec:
  selfSigned: {}
{{- if not .Values.certificates.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "outgate.metadata" (list . "issuer") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}
  secretName: {{ $name }}
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "outgate.metadata" (list . "issuer") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}}
{{- end }}
{{- end }}
