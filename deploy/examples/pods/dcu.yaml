# Hygon DCUs, outside any queue. To compute on them, use an image with Hygon's toolkit.
# 2000 MiB and 60% of the cores of one card.
apiVersion: v1
kind: Pod
metadata:
  name: dcu-slice
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: ubuntu:22.04
      command: [sleep, "3600"]
      resources:
        limits:
          hygon.com/dcunum: 1
          hygon.com/dcumem: 2000
          hygon.com/dcucores: 60
---
# A container that takes several DCUs takes them whole.
apiVersion: v1
kind: Pod
metadata:
  name: dcu-pair
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: ubuntu:22.04
      command: [sleep, "3600"]
      resources:
        limits:
          hygon.com/dcunum: 2
