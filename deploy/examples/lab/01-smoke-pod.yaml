# One slice, outside any queue, to show that the node works.
# Delete it before starting the Jobs: it holds half of the card.
apiVersion: v1
kind: Pod
metadata:
  name: smoke
  namespace: vgpu-lab
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, "3600"]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 4096 # MiB
          nvidia.com/gpucores: 50 # percent of the card
