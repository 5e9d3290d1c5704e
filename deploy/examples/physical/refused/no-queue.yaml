# Refused under config/extender.yaml, because it has no kueue.x-k8s.io/queue-name label.
apiVersion: batch/v1
kind: Job
metadata:
  name: no-queue
  namespace: project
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
              cpu: 2
              memory: 1Gi
            limits:
              cpu: 4
              memory: 4Gi
              nvidia.com/gpu: 1
