# Whole A100s and fixed MIG partitions on nodes without HAMi, written in v1beta1.
# NVIDIA's device plugin offers each of them as one nvidia.com/gpu.
apiVersion: v1
kind: Namespace
metadata:
  name: project
---
# For cpu and memory.
apiVersion: kueue.x-k8s.io/v1beta1
kind: ResourceFlavor
metadata:
  name: host
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ResourceFlavor
metadata:
  name: a100-40gb
spec:
  nodeLabels:
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ResourceFlavor
metadata:
  name: a100-mig-3g
spec:
  nodeLabels:
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB-MIG-3g.20gb
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ResourceFlavor
metadata:
  name: a100-mig-1g
spec:
  nodeLabels:
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB-MIG-1g.5gb
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ResourceFlavor
metadata:
  name: a100-80gb
spec:
  nodeLabels:
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata:
  name: project-gpus
spec:
  namespaceSelector: {} # Every namespace. Without this line, none.
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: host
          resources:
            - {name: cpu, nominalQuota: 64}
            - {name: memory, nominalQuota: 512Gi}
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: a100-40gb
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 2}
        - name: a100-mig-3g
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 2}
        - name: a100-mig-1g
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 7}
        - name: a100-80gb
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 1}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata:
  name: project-queue
  namespace: project
spec:
  clusterQueue: project-gpus
