# For --kueue-config. A pod states memory and cores per slice; quota counts their totals.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations:
  frameworks: [batch/job]
resources:
  transformations:
    - input: nvidia.com/gpumem
      multiplyBy: nvidia.com/gpu
      strategy: Replace
      outputs:
        nvidia.com/total-gpumem: 1
    - input: nvidia.com/gpucores
      multiplyBy: nvidia.com/gpu
      strategy: Replace
      outputs:
        nvidia.com/total-gpucores: 1
