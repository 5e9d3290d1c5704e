# Needs Kubeflow's training operator. The three pods start together or not at all.
# They are charged 3 slices, 12000 MiB and 75 cores.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: finetune
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &trainer
        spec:
          containers:
            - name: pytorch
              image: nvidia/cuda:12.4.1-base-ubuntu22.04
              command: [sleep, "600"]
              resources:
                limits:
                  nvidia.com/gpu: 1
                  nvidia.com/gpumem: 4000
                  nvidia.com/gpucores: 25
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template: *trainer
