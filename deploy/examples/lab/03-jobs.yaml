# Three equal Jobs. Two run; the third stays suspended, with no pod, until one of them ends.
apiVersion: batch/v1
kind: Job
metadata:
  name: first
  namespace: vgpu-lab
  labels:
    kueue.x-k8s.io/queue-name: lab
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
              nvidia.com/gpumem: 4096
              nvidia.com/gpucores: 50
---
apiVersion: batch/v1
kind: Job
metadata:
  name: second
  namespace: vgpu-lab
  labels:
    kueue.x-k8s.io/queue-name: lab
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
              nvidia.com/gpumem: 4096
              nvidia.com/gpucores: 50
---
apiVersion: batch/v1
kind: Job
metadata:
  name: third
  namespace: vgpu-lab
  labels:
    kueue.x-k8s.io/queue-name: lab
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
              nvidia.com/gpumem: 4096
              nvidia.com/gpucores: 50
