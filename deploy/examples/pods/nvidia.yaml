# Slices of NVIDIA cards, outside any queue.
# 3000 MiB and 30% of the cores of one card.
apiVersion: v1
kind: Pod
metadata:
  name: fixed-slice
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, "3600"]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 3000
          nvidia.com/gpucores: 30
---
# Half of the memory of whichever card it gets.
apiVersion: v1
kind: Pod
metadata:
  name: half-card
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, "3600"]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem-percentage: 50
---
# The same slice on each of two cards of one node.
apiVersion: v1
kind: Pod
metadata:
  name: two-cards
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, "3600"]
      resources:
        limits:
          nvidia.com/gpu: 2
          nvidia.com/gpumem: 2048
          nvidia.com/gpucores: 20
---
# Only on a card whose type contains T4.
apiVersion: v1
kind: Pod
metadata:
  name: t4-only
  annotations:
    nvidia.com/use-gputype: T4
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, "3600"]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 1024
          nvidia.com/gpucores: 10
---
# A count alone takes a whole card.
apiVersion: v1
kind: Pod
metadata:
  name: whole-card
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, "3600"]
      resources:
        limits:
          nvidia.com/gpu: 1
