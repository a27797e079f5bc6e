apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-layout
data:
  layout.toml: {{ toJson .Values.layout }}
