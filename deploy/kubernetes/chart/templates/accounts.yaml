{{- $reviewer := printf "%s-%s-review-tokens" .Release.Namespace .Release.Name -}}
# It may do nothing at the API server. Its pods' tokens only prove their nodes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-agent
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-coordinator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $reviewer }}
rules:
  - { apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $reviewer }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $reviewer }} }
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}-coordinator
    namespace: {{ quote .Release.Namespace }}
