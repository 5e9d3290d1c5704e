# A team that serves. It borrows no A100, so none of its replicas there is ever reclaimed.
apiVersion: v1
kind: Namespace
metadata:
  name: search
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: search
spec:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: search
  cohortName: company
  preemption:
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [vgpu-extender/cards]
      flavors:
        - name: t4
          resources: [{name: vgpu-extender/cards, nominalQuota: 32}]
        - name: a100
          resources: [{name: vgpu-extender/cards, nominalQuota: 8, borrowingLimit: 0}]
    - coveredResources: [cpu, memory]
      flavors:
        - name: any-node
          resources: [{name: cpu, nominalQuota: 800}, {name: memory, nominalQuota: 3Ti}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: search
spec:
  clusterQueue: search
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team
  namespace: search
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: search}
  - {kind: ServiceAccount, name: member, namespace: search}
