{{- $ports := include "vgpu-extender.ports" . | fromJson }}
{{- $containerSecurity := include "vgpu-extender.securityContext" (list . "containerSecurityContext") -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "vgpu-extender.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    # A new pod cannot share a node with an old one, and there may be no other node.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: vgpu-extender}
  template:
    metadata:
      labels: {{- include "vgpu-extender.labels" . | nindent 8 }}
        hami.io/webhook: ignore
      annotations:
        kubectl.kubernetes.io/default-container: extender
        {{- /* The placement section is reloaded without a restart. */}}
        checksum/config: {{ list (omit .Values.config "placement") .Values.hamiConfig .Values.kueueConfig (include "vgpu-extender.scheduler" .) | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: vgpu-extender
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      terminationGracePeriodSeconds: 15
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext: {{ include "vgpu-extender.securityContext" (list . "podSecurityContext") }}
      initContainers:
        # A sidecar: kube-scheduler starts only once the extender is ready, and stops before it does.
        - name: extender
          restartPolicy: Always
          {{- with .Values.extender }}
          image: "{{ .image.repository }}:{{ .image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ .image.pullPolicy }}
          resources: {{ toJson .resources }}
          {{- end }}
          args:
            - serve
            - --namespace={{ .Release.Namespace }}
            - --lease=vgpu-extender
            - --log-level={{ .Values.logLevel }}
            - --listen=127.0.0.1:{{ $ports.extender }}
            - --webhook-listen={{ .Values.listenHost }}:{{ $ports.webhook }}
            - --metrics-listen={{ .Values.listenHost }}:{{ $ports.metrics }}
            - --config=/etc/vgpu-extender/config.yaml
            {{- if .Values.hamiConfig }}
            - --hami-config=/etc/vgpu-extender/device-config.yaml
            {{- end }}
            {{- if .Values.kueueConfig }}
            - --kueue-config=/etc/vgpu-extender/controller_manager_config.yaml
            {{- end }}
          # Listing a large cluster takes minutes, and a restart would begin it again.
          startupProbe:
            httpGet: {path: /readyz, port: {{ $ports.metrics }}}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $ports.metrics }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $ports.metrics }}}
            periodSeconds: 2
            timeoutSeconds: 2
          # Until the Service has dropped the pod, the API server still sends it webhook calls.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          securityContext: {{ $containerSecurity }}
          volumeMounts:
            - {name: config, mountPath: /etc/vgpu-extender, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: kube-scheduler
          {{- with .Values.kubeScheduler }}
          image: "{{ .image.repository }}:{{ include "vgpu-extender.kubeSchedulerTag" $ }}"
          imagePullPolicy: {{ .image.pullPolicy }}
          resources: {{ toJson .resources }}
          {{- end }}
          command:
            - kube-scheduler
            - --config=/etc/vgpu-extender/scheduler.yaml
            - --secure-port={{ $ports.kubeScheduler }}
            {{- if include "vgpu-extender.dra" . }}
            - --feature-gates=DRAConsumableCapacity=true
            {{- end }}
          # All of the pod's ports. Older Kubernetes overlooks a sidecar's, in Services and in scheduling.
          ports:
            - {name: webhook, containerPort: {{ $ports.webhook }}}
            - {name: metrics, containerPort: {{ $ports.metrics }}}
            - {name: extender, containerPort: {{ $ports.extender }}}
            - {name: kube-scheduler, containerPort: {{ $ports.kubeScheduler }}}
          # This asks the extender, so that a dead, frozen or unsynced one takes its scheduler out of the election.
          livenessProbe:
            httpGet: {path: /readyz, port: {{ $ports.metrics }}}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 3
          # A kube-scheduler whose caches never sync does not campaign, and must not pass for a standby.
          readinessProbe:
            httpGet: {scheme: HTTPS, path: {{ include "vgpu-extender.kubeSchedulerReadyPath" . }}, port: {{ $ports.kubeScheduler }}}
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext: {{ $containerSecurity }}
          volumeMounts:
            - {name: config, mountPath: /etc/vgpu-extender, readOnly: true}
      volumes:
        - name: config
          configMap: {name: vgpu-extender}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      # Only pods of the same revision count. Avoiding the old ones too would put the new ones together.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: vgpu-extender}
          matchLabelKeys: [pod-template-hash]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "vgpu-extender.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: vgpu-extender}
