# Forty nodes for `vgpu-extender sandbox --nodes`.
nodes:
  - name: a100
    replicas: 8
    cards: [{model: NVIDIA A100-SXM4-80GB, memory: 81920, count: 8}]
  - name: t4
    replicas: 32
    cards: [{model: Tesla T4, memory: 15360, count: 2}]
