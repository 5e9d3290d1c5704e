# A ClusterQueue that admits work from one namespace only.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: vision-only
spec:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: vision
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: whole-a30
          resources:
            - {name: cpu, nominalQuota: 32}
            - {name: memory, nominalQuota: 128Gi}
            - {name: nvidia.com/gpu, nominalQuota: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: vision-only
  namespace: vision
spec:
  clusterQueue: vision-only
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: vision-only
  namespace: research
spec:
  clusterQueue: vision-only
---
# Admitted.
apiVersion: batch/v1
kind: Job
metadata:
  name: insider
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: vision-only
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, "3600"]
          resources:
            requests:
              cpu: 1
              memory: 1Gi
            limits:
              nvidia.com/gpu: 1
---
# Stays pending, because its namespace does not match.
apiVersion: batch/v1
kind: Job
metadata:
  name: outsider
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: vision-only
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, "3600"]
          resources:
            requests:
              cpu: 1
              memory: 1Gi
            limits:
              nvidia.com/gpu: 1
