# Quota on every node that HAMi manages, written in v1beta1.
apiVersion: v1
kind: Namespace
metadata:
  name: serving
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ResourceFlavor
metadata:
  name: hami-nodes
spec:
  nodeLabels:
    gpu: "on"
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata:
  name: serving
spec:
  namespaceSelector: {} # Every namespace. Without this line, none.
  resourceGroups:
    - coveredResources: [nvidia.com/gpu, nvidia.com/total-gpumem, nvidia.com/total-gpucores]
      flavors:
        - name: hami-nodes
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 20}
            - {name: nvidia.com/total-gpumem, nominalQuota: 20480}
            - {name: nvidia.com/total-gpucores, nominalQuota: 600}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata:
  name: serving
  namespace: serving
spec:
  clusterQueue: serving
