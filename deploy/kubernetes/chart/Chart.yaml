apiVersion: v2
name: railcheck
description: A coordinator, and an agent on each node, that watch a cluster's networks
version: 0.1.0
appVersion: 0.1.0
# Earlier releases do not bind a pod's token to its node.
kubeVersion: ">=1.30.0-0"
