# A team that trains. It may borrow whatever the others leave idle.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: vision
spec:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: vision
  cohortName: company
  preemption:
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [vgpu-extender/cards]
      flavors:
        - name: t4
          resources: [{name: vgpu-extender/cards, nominalQuota: 16}]
        - name: a100
          resources: [{name: vgpu-extender/cards, nominalQuota: 32}]
    - coveredResources: [cpu, memory]
      flavors:
        - name: any-node
          resources: [{name: cpu, nominalQuota: 800}, {name: memory, nominalQuota: 3Ti}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: vision
spec:
  clusterQueue: vision
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team
  namespace: vision
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: vision}
  - {kind: ServiceAccount, name: member, namespace: vision}
