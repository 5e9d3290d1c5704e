# For --kueue-config. multiplyBy must name the slice count, which is nvidia.com/gpualloc here.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
resources:
  transformations:
    - input: nvidia.com/gpumem
      multiplyBy: nvidia.com/gpualloc
      strategy: Replace
      outputs:
        nvidia.com/total-gpumem: 1
    - input: nvidia.com/gpucores
      multiplyBy: nvidia.com/gpualloc
      strategy: Replace
      outputs:
        nvidia.com/total-gpucores: 1
