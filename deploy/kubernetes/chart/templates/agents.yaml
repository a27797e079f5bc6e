{{- $labels := include "railcheck.labels" (list . "agent") -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-agent
  labels: {{ $labels }}
spec:
  selector:
    matchLabels: {{ $labels }}
  updateStrategy:
    rollingUpdate: { maxUnavailable: 10% }
  template:
    metadata:
      labels: {{ $labels }}
    spec:
      serviceAccountName: {{ .Release.Name }}-agent
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      tolerations: {{ toJson .Values.agent.tolerations }}
      containers:
        - name: agent
          image: {{ quote .Values.image }}
          args:
            - agent
            - --coordinator={{ include "railcheck.host" . }}
            - --ca=/etc/railcheck/ca.crt
            - --service-account-token=/etc/railcheck/token
          env: &node
            - name: RAILCHECK_NODE
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            runAsNonRoot: true
            {{- if .Values.agent.privileged }}
            privileged: true
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "railcheck.confined" . | nindent 12 }}
            {{- end }}
          volumeMounts:
            - { name: credentials, mountPath: /etc/railcheck }
        {{- if .Values.nodeFeatures.enabled }}
        - name: features
          image: {{ quote .Values.image }}
          command:
            - sh
            - -c
            - trap exit TERM; while :; do railcheck health "$@" >/dev/null; sleep 60 & wait; done
            - sh
          args:
            - --feature-file=/features.d/railcheck
            - --counters-file=/counters/counters.json
            {{- include "railcheck.standard" . | nindent 12 }}
          env: *node
          resources:
            requests: { cpu: 5m, memory: 16Mi }
          securityContext:
            # The folder is root's.
            runAsUser: 0
            {{- include "railcheck.confined" . | nindent 12 }}
          volumeMounts:
            - { name: features, mountPath: /features.d }
            - { name: counters, mountPath: /counters }
            - { name: layout, mountPath: /etc/railcheck/layout }
        {{- end }}
      volumes:
        - name: credentials
          projected:
            sources:
              - configMap: { name: {{ .Release.Name }}-ca }
              - serviceAccountToken: { audience: railcheck, path: token }
        {{- if .Values.nodeFeatures.enabled }}
        - name: features
          hostPath: { path: {{ quote .Values.nodeFeatures.folder }}, type: DirectoryOrCreate }
        - name: counters
          emptyDir: {}
        - name: layout
          configMap: { name: {{ .Release.Name }}-layout }
        {{- end }}
