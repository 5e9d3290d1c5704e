# Blue wants its card back. The two Jobs on one card are evicted and queue again.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: team-blue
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
              nvidia.com/gpumem: 15360
              nvidia.com/gpucores: 100
