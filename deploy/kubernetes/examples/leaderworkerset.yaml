# Two groups of two pods. Each group is a job.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: train
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    # With a leaderTemplate, wrap its command too.
    workerTemplate:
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
              # Says that all of the group's pods run railcheck, so that a late one is waited for.
              - { name: RAILCHECK_NNODES, value: $(LWS_GROUP_SIZE) }
              - name: NODE_NAME
                valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            volumeMounts:
              - { name: railcheck, mountPath: /usr/local/bin/railcheck, subPath: railcheck }
        volumes: [{ name: railcheck, emptyDir: {} }]
