"""A pod template as a person might write it, and as Go's `encoding/json` gives it back."""

import yaml

AS_WRITTEN = yaml.safe_load("""
spec:
  hostNetwork: false
  automountServiceAccountToken: false
  nodeSelector: {}
  tolerations: []
  serviceAccountName: ""
  containers:
  - name: main
    image: app
    args: []
    resources: {limits: {cpu: "0.5", memory: 1.5Gi}, requests: {}}
    env:
    - {name: EMPTY, value: ""}
    - {name: CPUS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
    livenessProbe: {grpc: {port: 80}, initialDelaySeconds: 0}
    volumeMounts: [{name: scratch, mountPath: /s, readOnly: false}]
  - image: helper
  volumes:
  - {name: scratch, emptyDir: {sizeLimit: 2000}}
  - {name: claim, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: ""}}}}
""")

AS_GO_WRITES_IT = yaml.safe_load("""
metadata: {}
spec:
  automountServiceAccountToken: false
  containers:
  - name: main
    image: app
    resources: {limits: {cpu: 500m, memory: 1536Mi}}
    env:
    - {name: EMPTY}
    - {name: CPUS, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: "0"}}}
    livenessProbe: {grpc: {port: 80, service: null}}
    volumeMounts: [{name: scratch, mountPath: /s}]
  - {name: "", image: helper, resources: {}}
  volumes:
  - {name: scratch, emptyDir: {sizeLimit: 2k}}
  - name: claim
    ephemeral: {volumeClaimTemplate: {metadata: {}, spec: {storageClassName: "", resources: {}}}}
""")
