# Red has no quota left, so its urgent Job evicts one of its own sweeps. Blue is left alone.
apiVersion: batch/v1
kind: Job
metadata:
  name: hotfix
  namespace: team-red
  labels:
    kueue.x-k8s.io/queue-name: gpus
    kueue.x-k8s.io/priority-class: urgent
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
