# Red fills both cards with four half-card Jobs, two of them on quota borrowed from blue.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-1
  namespace: team-red
  labels:
    kueue.x-k8s.io/queue-name: gpus
    kueue.x-k8s.io/priority-class: background
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, "3600"]
          resources:
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 7680
              nvidia.com/gpucores: 50
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-2
  namespace: team-red
  labels:
    kueue.x-k8s.io/queue-name: gpus
    kueue.x-k8s.io/priority-class: background
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, "3600"]
          resources:
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 7680
              nvidia.com/gpucores: 50
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-3
  namespace: team-red
  labels:
    kueue.x-k8s.io/queue-name: gpus
    kueue.x-k8s.io/priority-class: background
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, "3600"]
          resources:
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 7680
              nvidia.com/gpucores: 50
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-4
  namespace: team-red
  labels:
    kueue.x-k8s.io/queue-name: gpus
    kueue.x-k8s.io/priority-class: background
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, "3600"]
          resources:
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 7680
              nvidia.com/gpucores: 50
