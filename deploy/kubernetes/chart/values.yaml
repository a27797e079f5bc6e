image: railcheck:0.1.0
imagePullSecrets: []

# What the nodes should have, as `railcheck health --save` writes it. Pass it by --set-file.
layout: ""
# Interfaces and devices that no job uses, whose health is not judged.
exclude: []
# Each gets a token, under token-NAME in the coordinator's Secret. So do root and prometheus.
users: []

coordinator:
  storage: 10Gi
  # The cluster's default, if empty.
  storageClass: ""
  retention: 7d
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  nodeSelector: {}
  tolerations: []

agent:
  # To probe RDMA, an agent needs the devices: add an RDMA device plugin's resource to its limits.
  resources:
    requests: { cpu: 10m, memory: 32Mi }
  # Or else this gives it all of the node's devices. It still runs as no root.
  privileged: false
  nodeSelector: { kubernetes.io/os: linux }
  # GPU nodes are usually tainted.
  tolerations: [{ operator: Exists }]

# Labels, for a cluster that runs Node Feature Discovery.
nodeFeatures:
  enabled: false
  folder: /etc/kubernetes/node-feature-discovery/features.d

# These need the Prometheus Operator, which may select them by their labels.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
