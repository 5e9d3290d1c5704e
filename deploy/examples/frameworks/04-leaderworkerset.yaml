# Needs the LeaderWorkerSet operator. Each group of two pods is queued by itself, and charged 2 slices,
# 10000 MiB and 60 cores. Beside the other two examples one group fits, and the second waits.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: model-server
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        containers:
          - name: server
            image: nvidia/cuda:12.4.1-base-ubuntu22.04
            command: [sleep, infinity]
            resources:
              limits:
                nvidia.com/gpu: 1
                nvidia.com/gpumem: 5000
                nvidia.com/gpucores: 30
