# For --hami-config; HAMi's device plugin must be given the same names.
# Slices are counted in nvidia.com/gpualloc, which leaves nvidia.com/gpu to NVIDIA's own plugin.
nvidia:
  resourceCountName: nvidia.com/gpualloc
  resourceMemoryName: nvidia.com/gpumem
  resourceMemoryPercentageName: nvidia.com/gpumem-percentage
  resourceCoreName: nvidia.com/gpucores
