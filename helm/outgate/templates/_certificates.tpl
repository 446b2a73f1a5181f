{{/* Certificates, self-made or from cert-manager. A self-made one that the cluster already holds is kept. */}}

{{/* The data of the TLS Secret COMPONENT-tls. Each call makes a new one if there is none, so call it once. */}}
{{- define "outgate.servingData" -}}
{{- $name := include "outgate.name" . -}}
{{- $namespace := (first .).Release.Namespace -}}
{{- $kept := (lookup "v1" "Secret" $namespace (printf "%s-tls" $name)).data | default dict -}}
{{- if and (get $kept "ca.crt") (get $kept "tls.crt") (get $kept "tls.key") -}}
{{ pick $kept "ca.crt" "tls.crt" "tls.key" | toYaml }}
{{- else -}}
{{- $ca := genCAWithKey (printf "%s CA" $name) 3650 (genPrivateKey "ecdsa") -}}
{{- $names := include "outgate.dnsNames" . | fromJsonArray -}}
{{- $pair := genSignedCertWithKey $name (include "outgate.addresses" . | fromJsonArray) $names 3650 $ca (genPrivateKey "ecdsa") -}}
ca.crt: {{ b64enc $ca.Cert }}
tls.crt: {{ b64enc $pair.Cert }}
tls.key: {{ b64enc $pair.Key }}
{{- end -}}
{{- end -}}

{{- define "outgate.dnsNames" -}}
{{- $name := include "outgate.name" . -}}
{{- $short := printf "%s.%s" $name (first .).Release.Namespace -}}
{{ list $name $short (printf "%s.svc" $short) (printf "%s.svc.cluster.local" $short) | toJson }}
{{- end -}}

{{- define "outgate.addresses" -}}
{{ eq (last .) "gateway" | ternary (first .).Values.gateway.service.clusterIP "" | list | compact | toJson }}
{{- end -}}

{{- define "outgate.servingCertificate" -}}
{{- $ := first . -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "outgate.metadata" (append . "tls") | nindent 2 }}
spec:
  secretName: {{ include "outgate.name" . }}-tls
  dnsNames: {{ include "outgate.dnsNames" . }}
  {{- with include "outgate.addresses" . | fromJsonArray }}
  ipAddresses: {{ toJson . }}
  {{- end }}
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {{ $.Values.certificates.issuerRef | default (dict "name" (include "outgate.name" (list $ "issuer"))) | toJson }}
{{- end -}}
