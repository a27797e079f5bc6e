# Three pods that agree on their networks, then train. Change the image, the networks, the
# resources, the command, and the size in its three places.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
spec:
  # Training cannot go on without a pod, so with backoffLimit 0 below,
  # one pod's failure restarts them all.
  failurePolicy:
    maxRestarts: 3
  network:
    enableDNSHostnames: true
    publishNotReadyAddresses: true
  replicatedJobs:
    - name: node
      replicas: 1
      template:
        spec:
          completionMode: Indexed
          completions: 3
          parallelism: 3
          backoffLimit: 0
          template:
            metadata:
              annotations:
                # Multus gives the pod an interface on each of these NetworkAttachmentDefinitions.
                k8s.v1.cni.cncf.io/networks: rail0,rail1
            spec:
              restartPolicy: Never
              containers:
                - name: train
                  image: registry.example.com/train-railcheck
                  # Not an init container, which may lack this one's devices, limits and libraries.
                  command: [railcheck, run, --]
                  args: [torchrun, --nnodes=3, --nproc-per-node=gpu, train.py]
                  env:
                    - name: JOBSET
                      valueFrom:
                        fieldRef:
                          fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-name']
                    - name: ATTEMPT
                      valueFrom:
                        fieldRef:
                          fieldPath: metadata.labels['jobset.sigs.k8s.io/restart-attempt']
                    - name: RAILCHECK_JOB
                      value: $(JOBSET)-$(ATTEMPT)
                    - name: RAILCHECK_RENDEZVOUS
                      value: $(JOBSET)-node-0-0.$(JOBSET)
                    # The last pod may wait this long for a machine and for its image.
                    - name: RAILCHECK_TIMEOUT
                      value: 1h
                  resources:
                    limits:
                      nvidia.com/gpu: 2
                      rdma/rail0: 1
                      rdma/rail1: 1
                  securityContext:
                    capabilities:
                      add: [IPC_LOCK]
                  # Puts the cause of a refusal in `kubectl describe pod`.
                  terminationMessagePolicy: FallbackToLogsOnError
