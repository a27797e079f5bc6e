# A StatefulSet whose two pods are one job.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: train }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: train
spec:
  serviceName: train
  replicas: 2
  # The first pod waits for the others, so they must not wait for it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: train }
  template:
    metadata:
      labels: { app: train }
    spec:
      initContainers:
        - name: railcheck
          image: railcheck:0.1.0
          command: [cp, /usr/local/bin/railcheck, /to]
          volumeMounts: [{ name: railcheck, mountPath: /to }]
      containers:
        - name: train
          image: pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
          command: [railcheck, run, --, python, train.py]
          env:
            - { name: RAILCHECK_NNODES, value: "2" }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          volumeMounts:
            - { name: railcheck, mountPath: /usr/local/bin/railcheck, subPath: railcheck }
      volumes: [{ name: railcheck, emptyDir: {} }]
