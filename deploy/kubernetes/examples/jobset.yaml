# Two Jobs of two pods each, which are one job. JobSet makes the Service and sets the subdomain.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
spec:
  failurePolicy:
    maxRestarts: 3
    rules:
      - { name: refused, action: FailJobSet, onJobFailureReasons: [PodFailurePolicy] }
  replicatedJobs:
    - name: node
      replicas: 2
      template:
        spec:
          completionMode: Indexed
          completions: 2
          parallelism: 2
          backoffLimit: 0
          # Bad settings (2) and a refusal (3) would only come again. "No verdict" (4) is retried.
          podFailurePolicy:
            rules:
              - action: FailJob
                onExitCodes: { containerName: train, operator: In, values: [2, 3] }
          template:
            spec:
              restartPolicy: Never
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
                    - { name: RAILCHECK_NNODES, value: "4" }
                    # Needed only with more than one replica.
                    - name: JOBSET_REPLICAS
                      valueFrom:
                        fieldRef:
                          fieldPath: metadata.labels['jobset.sigs.k8s.io/replicatedjob-replicas']
                    - name: NODE_NAME
                      valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
                  volumeMounts:
                    - { name: railcheck, mountPath: /usr/local/bin/railcheck, subPath: railcheck }
              volumes: [{ name: railcheck, emptyDir: {} }]
