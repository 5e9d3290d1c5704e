# The namespaces and the kinds of node that the other files use.
apiVersion: v1
kind: Namespace
metadata:
  name: research
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
---
# For cpu, memory and pods.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: any-node
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: sliced-t4
spec:
  nodeLabels:
    nvidia.com/gpu.product: Tesla-T4
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: sliced-a100
spec:
  nodeLabels:
    nvidia.com/gpu.product: A100-SXM4-80GB
---
# Nodes without HAMi, which may be tainted to keep other pods away.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: whole-a30
spec:
  nodeLabels:
    nvidia.com/gpu.product: NVIDIA-A30
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
