{{- /* The objects of base/, moved to the release's namespace, with the values laid over the Deployment. */}}
{{- range splitList "\n---\n" (.Files.Get "base/operator.yaml") }}
{{- $object := fromYaml . }}
{{- range prepend (default list $object.subjects) $object.metadata }}
{{- if .namespace }}{{ $_ := set . "namespace" $.Release.Namespace }}{{ end }}
{{- end }}
{{- if eq $object.kind "Deployment" }}{{ include "bpa.customize" (list $object.spec $) }}{{ end }}
{{- if ne $object.kind "Namespace" }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
