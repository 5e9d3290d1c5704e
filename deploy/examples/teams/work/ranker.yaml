# Two replicas of four A100s each, which is all of the search team's quota of those.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ranker
  namespace: search
spec:
  replicas: 2
  selector:
    matchLabels: {app: ranker}
  template:
    metadata:
      labels: {app: ranker}
    spec:
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 4}
