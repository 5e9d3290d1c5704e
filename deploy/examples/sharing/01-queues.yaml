# Two teams share two 15 GiB Tesla T4s. Each owns one card's worth and may borrow the other's.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: shared-t4
spec:
  nodeLabels:
    nvidia.com/gpu.product: Tesla-T4
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: gpu-pool
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: background
value: 10
description: Work that can wait, and can be started again.
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: urgent
value: 1000
description: Evicts its own team's background work.
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-red
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: team-red
spec:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: team-red
  cohortName: gpu-pool
  preemption:
    reclaimWithinCohort: Any # Take back what the other team has borrowed.
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [nvidia.com/gpu, nvidia.com/total-gpumem, nvidia.com/total-gpucores]
      flavors:
        - name: shared-t4
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 4}
            - {name: nvidia.com/total-gpumem, nominalQuota: 15360}
            - {name: nvidia.com/total-gpucores, nominalQuota: 100}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: team-red
spec:
  clusterQueue: team-red
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-blue
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: team-blue
spec:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: team-blue
  cohortName: gpu-pool
  preemption:
    reclaimWithinCohort: Any # Take back what the other team has borrowed.
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [nvidia.com/gpu, nvidia.com/total-gpumem, nvidia.com/total-gpucores]
      flavors:
        - name: shared-t4
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 4}
            - {name: nvidia.com/total-gpumem, nominalQuota: 15360}
            - {name: nvidia.com/total-gpucores, nominalQuota: 100}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: team-blue
spec:
  clusterQueue: team-blue
