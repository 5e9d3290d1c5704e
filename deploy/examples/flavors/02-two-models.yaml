# Two HAMi flavors in one queue. They are tried in order, so the T4s fill first.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: two-models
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
    - coveredResources: [nvidia.com/gpualloc, nvidia.com/total-gpumem, nvidia.com/total-gpucores]
      flavors:
        - name: sliced-t4
          resources:
            - {name: nvidia.com/gpualloc, nominalQuota: 8}
            - {name: nvidia.com/total-gpumem, nominalQuota: 65536}
            - {name: nvidia.com/total-gpucores, nominalQuota: 800}
        - name: sliced-a100
          resources:
            - {name: nvidia.com/gpualloc, nominalQuota: 4}
            - {name: nvidia.com/total-gpumem, nominalQuota: 327680}
            - {name: nvidia.com/total-gpucores, nominalQuota: 400}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: two-models
  namespace: research
spec:
  clusterQueue: two-models
---
# Runs on a T4.
apiVersion: batch/v1
kind: Job
metadata:
  name: small-slice
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: two-models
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
---
# Within the T4 quota, but no T4 has this much memory, so it runs on an A100.
apiVersion: batch/v1
kind: Job
metadata:
  name: large-slice
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: two-models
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
              nvidia.com/gpumem: 40960
              nvidia.com/gpucores: 50
