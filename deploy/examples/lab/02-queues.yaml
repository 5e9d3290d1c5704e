# Quota for exactly two slices of 4096 MiB and 50 cores.
# It covers neither cpu nor memory, so a Job that requests them stays pending.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: lab-t4
spec:
  nodeLabels:
    nvidia.com/gpu.product: Tesla-T4
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: lab
spec:
  namespaceSelector: {} # Every namespace. Without this line, none.
  resourceGroups:
    - coveredResources: [nvidia.com/gpu, nvidia.com/total-gpumem, nvidia.com/total-gpucores]
      flavors:
        - name: lab-t4
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 2}
            - {name: nvidia.com/total-gpumem, nominalQuota: 8192}
            - {name: nvidia.com/total-gpucores, nominalQuota: 100}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: lab
  namespace: vgpu-lab
spec:
  clusterQueue: lab
