{{/* The coordinator's DNS name. Its certificate holds it. */}}
{{- define "railcheck.host" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* Takes the chart's context and a component's name. */}}
{{- define "railcheck.labels" -}}
{{ dict "app.kubernetes.io/name" "railcheck" "app.kubernetes.io/instance" (first .).Release.Name "app.kubernetes.io/component" (last .) | toJson }}
{{- end }}

{{- define "railcheck.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* The flags that say what nodes are held to. */}}
{{- define "railcheck.standard" -}}
{{- if .Values.layout }}
- --expect=/etc/railcheck/layout/layout.toml
{{- end }}
{{- range .Values.exclude }}
- {{ printf "--exclude=%s" . | quote }}
{{- end }}
{{- end }}
