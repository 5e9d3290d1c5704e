# Each replica is queued on its own and needs a node with two cards.
# One replica is charged 2 slices, 2048 MiB and 60 cores.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model-server
  namespace: serving
  labels:
    kueue.x-k8s.io/queue-name: serving
spec:
  replicas: 1
  selector:
    matchLabels: {app: model-server}
  template:
    metadata:
      labels: {app: model-server}
    spec:
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, infinity]
          resources:
            limits:
              nvidia.com/gpu: 2
              nvidia.com/gpumem: 1024
              nvidia.com/gpucores: 30
