# For Kubeflow Trainer. A TrainJob cannot add an init container, so its runtime brings railcheck.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-railcheck
  labels: { trainer.kubeflow.org/framework: torch }
spec:
  mlPolicy: { numNodes: 1, torch: {} }
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: { trainer.kubeflow.org/trainjob-ancestor-step: trainer }
            spec:
              # Bad settings (2) and a refusal (3) would only come again. "No verdict" (4) is retried.
              podFailurePolicy:
                rules:
                  - action: FailJob
                    onExitCodes: { containerName: node, operator: In, values: [2, 3] }
              template:
                spec:
                  restartPolicy: Never
                  initContainers:
                    - name: railcheck
                      image: railcheck:0.1.0
                      command: [cp, /usr/local/bin/railcheck, /to]
                      volumeMounts: [{ name: railcheck, mountPath: /to }]
                  containers:
                    - name: node
                      image: pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
                      env:
                        - name: NODE_NAME
                          valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
                      volumeMounts:
                        - { name: railcheck, mountPath: /usr/local/bin/railcheck, subPath: railcheck }
                  volumes: [{ name: railcheck, emptyDir: {} }]
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
spec:
  runtimeRef: { kind: TrainingRuntime, name: torch-railcheck }
  trainer:
    numNodes: 2
    command: [railcheck, run, --, torchrun, train.py]
