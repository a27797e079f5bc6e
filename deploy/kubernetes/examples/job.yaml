# An Indexed Job of two pods, which add up some numbers with PyTorch.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { job-name: train }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # Bad settings (2) and a refusal (3) would only come again. "No verdict" (4) is retried.
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: { containerName: train, operator: In, values: [2, 3] }
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      initContainers:
        - name: railcheck
          image: railcheck:0.1.0
          command: [cp, /usr/local/bin/railcheck, /to]
          volumeMounts: [{ name: railcheck, mountPath: /to }]
      containers:
        - name: train
          image: pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
          command: [railcheck, run, --]
          args:
            - torchrun
            - --nnodes=2
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
            - --no-python
            - python
            - -c
            - |
              import torch, torch.distributed as dist
              dist.init_process_group("gloo")
              numbers = torch.ones(1 << 20)
              dist.all_reduce(numbers)
              print("the sum is", int(numbers.min()))
              dist.destroy_process_group()
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          volumeMounts:
            - { name: railcheck, mountPath: /usr/local/bin/railcheck, subPath: railcheck }
      volumes: [{ name: railcheck, emptyDir: {} }]
