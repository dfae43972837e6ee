{{- /* Here and not in crds/, which Helm never upgrades. */}}
{{- if .Values.crds.install }}
{{- range splitList "\n---\n" (.Files.Get "base/crds.yaml") }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
