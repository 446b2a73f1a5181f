{{- range $component := list "webhook" "gateway" }}
{{- $values := get $.Values $component }}
{{- if and $values.enabled $values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "outgate.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "outgate.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- if and $values.enabled $values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "outgate.metadata" (list $ $component) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "outgate.name" (list $ $component) }}}
  minReplicas: {{ int $values.autoscaling.minReplicas }}
  maxReplicas: {{ int $values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int $values.autoscaling.targetCPUUtilizationPercentage }}}
{{- end }}
{{- end }}
