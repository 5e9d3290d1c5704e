# Our configuration file: see docs/configuration.md.
config: {}
# The text of HAMi's device-config.yaml and of Kueue's Configuration, or of their ConfigMaps. Use --set-file.
hamiConfig: ""
kueueConfig: ""
# Not needed. The output of `vgpu-extender manifests cluster` and `manifests scheduler`, to be used in place of
# what the chart works out.
manifests:
  cluster: ""
  scheduler: ""

crds:
  # False leaves the CRDs to another owner, such as Kueue's release during a migration.
  install: true

replicas: 2
logLevel: info

extender:
  image:
    # No image is published: build the Dockerfile and name your copy here.
    repository: vgpu-extender
    tag: ""  # The chart's appVersion.
    pullPolicy: IfNotPresent
  resources:
    requests: {cpu: 500m, memory: 512Mi}

kubeScheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""  # The cluster's version.
    pullPolicy: IfNotPresent
  resources:
    requests: {cpu: 200m, memory: 256Mi}

# Set a field to null to leave it out, as OpenShift needs for runAsUser and runAsGroup.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# For clusters whose API server cannot reach pods' addresses. Each replica then needs a node of its own.
hostNetwork: false
ports:
  webhook: 9443
  metrics: 9395
  extender: 0  # On loopback, for kube-scheduler's calls. 0 is 8080, or 9396 with hostNetwork.
  kubeScheduler: 0  # 0 is 10259, or 9397 with hostNetwork.
# For the webhooks, probes and metrics. Use "::" in an IPv6 cluster.
listenHost: 0.0.0.0
# Where the API server reaches the webhooks, if not through the Service.
webhookUrl: ""
# Queues that an older Kueue stored in v1beta1 can only be listed through our webhook, before we are ready.
# Helm turns this on when it sees such CRDs. `helm template` cannot see them.
publishNotReadyAddresses: false
# A PodMonitor for the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}

priorityClassName: system-cluster-critical
imagePullSecrets: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
