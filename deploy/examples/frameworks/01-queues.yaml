# One queue for training and serving. It covers cpu and memory too, since KubeRay adds pods that ask for them.
apiVersion: v1
kind: Namespace
metadata:
  name: research
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: shared-cards
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: research
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu, nvidia.com/total-gpumem, nvidia.com/total-gpucores]
      flavors:
        - name: shared-cards
          resources:
            - {name: cpu, nominalQuota: 16}
            - {name: memory, nominalQuota: 32Gi}
            - {name: nvidia.com/gpu, nominalQuota: 10}
            - {name: nvidia.com/total-gpumem, nominalQuota: 30000}
            - {name: nvidia.com/total-gpucores, nominalQuota: 200}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: research
  namespace: research
spec:
  clusterQueue: research
