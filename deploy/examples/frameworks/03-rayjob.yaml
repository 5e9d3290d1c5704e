# Needs KubeRay. It starts with two workers, charged 2 slices, 6000 MiB and 40 cores.
# Ray's autoscaler may add two more, each of which waits until quota and cards allow it.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: research
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
spec:
  entrypoint: sleep 600
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-head
              image: rayproject/ray:2.46.0
              resources:
                limits: {cpu: 1, memory: 4Gi}
    workerGroupSpecs:
      - groupName: slices
        replicas: 2
        minReplicas: 2
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: rayproject/ray:2.46.0-gpu
                resources:
                  limits:
                    cpu: 1
                    memory: 2Gi
                    nvidia.com/gpu: 1
                    nvidia.com/gpumem: 3000
                    nvidia.com/gpucores: 20
