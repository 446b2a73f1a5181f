{{- if .Values.webhook.enabled }}
{{- $component := list . "webhook" }}
{{- $name := include "outgate.name" $component }}
{{- $sidecar := .Values.webhook.sidecar }}
{{ include "outgate.deployment" $component }}
      serviceAccountName: {{ $name }}
      containers:
        - name: webhook
          {{- include "outgate.container" . | nindent 10 }}
          args:
            - webhook
            - "--listen={{ include "outgate.anyAddress" . }}:8443"
            - --tls-cert=/etc/outgate/tls/tls.crt
            - --tls-key=/etc/outgate/tls/tls.key
            - {{ printf "--image=%s" (include "outgate.image" .) | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --workload-uid={{ int $sidecar.workloadUser }}
            - {{ printf "--resources=%s" (toJson $sidecar.resources) | quote }}
            {{- if $sidecar.exposeMetrics }}
            - --expose-metrics
            {{- end }}
            {{- if .Values.ipv4Only }}
            - --ipv4-only
            {{- end }}
            {{- range $sidecar.args }}
            - {{ printf "--sidecar-arg=%s" . | quote }}
            {{- end }}
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          lifecycle:
            # The API server goes on calling until it hears that this endpoint has gone.
            preStop: {sleep: {seconds: 5}}
          resources: {{ toJson .Values.webhook.resources }}
          volumeMounts:
            - {name: tls, mountPath: /etc/outgate/tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: {{ $name }}-tls}}
---
apiVersion: v1
kind: Service
metadata: {{- include "outgate.metadata" $component | nindent 2 }}
spec:
  selector: {{- include "outgate.selector" $component | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "outgate.metadata" $component | nindent 2 }}
automountServiceAccountToken: false
---
# It reads the manifest of each pod that it admits. It can list nothing, and read no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "outgate.clusterName" $component }}
  labels: {{- include "outgate.labels" $component | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "outgate.clusterName" $component }}
  labels: {{- include "outgate.labels" $component | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "outgate.clusterName" $component }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
