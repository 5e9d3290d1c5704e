# Five more such pods, which do not fit beside the four of train.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  parallelism: 5
  completions: 5
  template:
    spec:
      restartPolicy: Never
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 8, cpu: 16, memory: 64Gi}
