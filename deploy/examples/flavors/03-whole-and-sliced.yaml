# Physical GPUs beside virtual ones. A pod asks for one sort or the other, since no node has both.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: whole-and-sliced
spec:
  namespaceSelector: {} # Every namespace. Without this line, none.
  resourceGroups:
    - coveredResources: [cpu, memory, pods]
      flavors:
        - name: any-node
          resources:
            - {name: cpu, nominalQuota: 64}
            - {name: memory, nominalQuota: 256Gi}
            - {name: pods, nominalQuota: 50}
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: whole-a30
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 8}
    - coveredResources: [nvidia.com/gpualloc, nvidia.com/total-gpumem, nvidia.com/total-gpucores]
      flavors:
        - name: sliced-t4
          resources:
            - {name: nvidia.com/gpualloc, nominalQuota: 16}
            - {name: nvidia.com/total-gpumem, nominalQuota: 131072}
            - {name: nvidia.com/total-gpucores, nominalQuota: 1600}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: whole-and-sliced
  namespace: research
spec:
  clusterQueue: whole-and-sliced
---
# Runs on an A30.
apiVersion: batch/v1
kind: Job
metadata:
  name: whole
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: whole-and-sliced
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, "3600"]
          resources:
            requests:
              cpu: 1
              memory: 1Gi
            limits:
              nvidia.com/gpu: 1
---
# Runs on a T4.
apiVersion: batch/v1
kind: Job
metadata:
  name: sliced
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: whole-and-sliced
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, "3600"]
          resources:
            requests:
              cpu: 1
              memory: 1Gi
            limits:
              nvidia.com/gpualloc: 1
              nvidia.com/gpumem: 4096
              nvidia.com/gpucores: 25
