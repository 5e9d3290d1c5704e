# The lab needs one node with a 15 GiB Tesla T4.
apiVersion: v1
kind: Namespace
metadata:
  name: vgpu-lab
