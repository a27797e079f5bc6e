{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  selector:
    matchLabels: {{ include "railcheck.labels" (list . "coordinator") }}
  endpoints:
    - port: pages
      scheme: https
      tlsConfig:
        serverName: {{ include "railcheck.host" . }}
        ca:
          configMap: { name: {{ .Release.Name }}-ca, key: ca.crt }
      authorization:
        credentials: { name: {{ .Release.Name }}, key: token-prometheus }
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.alerts.labels }}
spec:
  {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
