{{- /* Made once, and kept by every upgrade. The CA's key is thrown away. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace .Release.Name).data | default dict }}
{{- if not (hasKey $data "tls.key") }}
  {{- $ca := genCA "railcheck CA" 3650 }}
  {{- $host := include "railcheck.host" . }}
  {{- $own := genSignedCert $host nil (list $host "localhost") 3650 $ca }}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  {{- pick $data "ca.crt" "tls.crt" "tls.key" | toYaml | nindent 2 }}
  {{- $lines := "" }}
  {{- range concat (list "root" "prometheus") .Values.users | uniq }}
  {{- $token := get $data (printf "token-%s" .) | b64dec | default (randAlphaNum 40) }}
  {{- $lines = printf "%s%s %s\n" $lines . $token }}
  {{ printf "token-%s" . | quote }}: {{ b64enc $token }}
  {{- end }}
  tokens: {{ b64enc $lines }}
---
# Apart from the Secret, since a node may read all of any Secret that its pods mount.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-ca
data:
  ca.crt: {{ get $data "ca.crt" | b64dec | quote }}
