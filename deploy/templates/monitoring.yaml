{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: bpa-operator, namespace: {{ quote .Release.Namespace }}}
spec:
  jobLabel: app.kubernetes.io/name
  selector: {matchLabels: {app.kubernetes.io/name: bpa-operator}}
  podMetricsEndpoints: [{port: http}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: bpa-operator, namespace: {{ quote .Release.Namespace }}}
spec: {{ .Files.Get "monitoring/alerts.yaml" | fromYaml | toJson }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: bpa-operator-dashboard, namespace: {{ quote .Release.Namespace }}, labels: {grafana_dashboard: "1"}}
data:
  bpa-operator.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
