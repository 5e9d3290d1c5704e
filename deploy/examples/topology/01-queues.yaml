# Tesla T4s whose nodes say, in two labels, which block and which rack they are in.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: datacenter
spec:
  levels: # From the widest to the narrowest. A node that lacks one of the labels is not used.
    - nodeLabel: example.com/block
    - nodeLabel: example.com/rack
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: racked-t4
spec:
  nodeLabels:
    nvidia.com/gpu.product: Tesla-T4
  topologyName: datacenter
---
apiVersion: v1
kind: Namespace
metadata:
  name: training
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: training
spec:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: training
  resourceGroups:
    - coveredResources: [nvidia.com/gpu, nvidia.com/total-gpumem, nvidia.com/total-gpucores]
      flavors:
        - name: racked-t4
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 8}
            - {name: nvidia.com/total-gpumem, nominalQuota: 61440}
            - {name: nvidia.com/total-gpucores, nominalQuota: 400}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: training
spec:
  clusterQueue: training
