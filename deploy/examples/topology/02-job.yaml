# Four workers of half a card each. The Job waits until one rack has room for all of them.
apiVersion: batch/v1
kind: Job
metadata:
  name: all-reduce
  namespace: training
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed # Workers with neighbouring indexes then share a node.
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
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
