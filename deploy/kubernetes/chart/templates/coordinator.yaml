{{- $labels := include "railcheck.labels" (list . "coordinator") -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{ $labels }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ $labels }}
  ports:
    - { name: grpc, port: 29617 }
    - { name: pages, port: 29616 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{ $labels }}
spec:
  serviceName: {{ .Release.Name }}
  # Otherwise a pod that a bad layout keeps from starting would hold up the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
      annotations:
        # The coordinator reads the layout only as it starts.
        checksum/layout: {{ sha256sum .Values.layout }}
    spec:
      serviceAccountName: {{ .Release.Name }}-coordinator
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.coordinator.nodeSelector }}
      tolerations: {{ toJson .Values.coordinator.tolerations }}
      securityContext: { runAsNonRoot: true, fsGroup: 65532 }
      containers:
        - name: coordinator
          image: {{ quote .Values.image }}
          args:
            - coordinator
            - --cert=/etc/railcheck/secret/tls.crt
            - --key=/etc/railcheck/secret/tls.key
            - --tokens=/etc/railcheck/secret/tokens
            - --agent-account={{ .Release.Namespace }}:{{ .Release.Name }}-agent
            - --http=[::]:29616
            - --state-dir=/var/lib/railcheck
            - --retention={{ .Values.coordinator.retention }}
            {{- include "railcheck.standard" . | nindent 12 }}
          # With these, `kubectl exec` runs railcheck's commands as the administrator.
          env:
            - { name: RAILCHECK_COORDINATOR, value: localhost }
            - { name: RAILCHECK_CA, value: /etc/railcheck/secret/ca.crt }
            - { name: RAILCHECK_TOKEN_FILE, value: /etc/railcheck/secret/token-root }
          ports:
            - { name: grpc, containerPort: 29617 }
            - { name: pages, containerPort: 29616 }
          readinessProbe:
            httpGet: { path: /metrics, port: pages }
            timeoutSeconds: 5
          # The kubelet's own gRPC probe speaks no TLS.
          livenessProbe:
            exec: { command: [railcheck, jobs, --limit=1] }
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.coordinator.resources }}
          securityContext:
            {{- include "railcheck.confined" . | nindent 12 }}
          volumeMounts:
            - { name: history, mountPath: /var/lib/railcheck }
            - { name: secret, mountPath: /etc/railcheck/secret }
            - { name: layout, mountPath: /etc/railcheck/layout }
      volumes:
        - name: secret
          secret: { secretName: {{ .Release.Name }} }
        - name: layout
          configMap: { name: {{ .Release.Name }}-layout }
  volumeClaimTemplates:
    - metadata:
        name: history
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.coordinator.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.coordinator.storage }} }
