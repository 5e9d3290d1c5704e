apiVersion: apps/v1
kind: Deployment
metadata: {{- include "vgpu-extender.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: vgpu-extender}
  template:
    metadata:
      labels: {{- include "vgpu-extender.labels" . | nindent 8 }}
        hami.io/webhook: ignore
      annotations:
        kubectl.kubernetes.io/default-container: extender
        {{- /* The placement section is reloaded without a restart. */}}
        checksum/config: {{ list (omit .Values.config "placement") .Values.hamiConfig .Values.kueueConfig (include "vgpu-extender.manifests" . | fromJson).scheduler | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: vgpu-extender
      priorityClassName: {{ .Values.priorityClassName | quote }}
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: extender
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
            - --listen=127.0.0.1:8080
            - --webhook-listen={{ .Values.listenHost }}:9443
            - --metrics-listen={{ .Values.listenHost }}:9395
            - --config=/etc/vgpu-extender/config.yaml
            {{- if .Values.hamiConfig }}
            - --hami-config=/etc/vgpu-extender/device-config.yaml
            {{- end }}
            {{- if .Values.kueueConfig }}
            - --kueue-config=/etc/vgpu-extender/controller_manager_config.yaml
            {{- end }}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 9395}
          startupProbe: &started
            httpGet: {path: /healthz, port: 9395}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: 9395}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 9395}
            periodSeconds: 2
            timeoutSeconds: 2
          # Until the Service has dropped the pod, the API server still sends it webhook calls.
          lifecycle: &drained
            preStop:
              sleep: {seconds: 3}
          securityContext: {{- include "vgpu-extender.securityContext" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/vgpu-extender, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        - name: kube-scheduler
          {{- with .Values.kubeScheduler }}
          {{- /* Providers add a suffix to the version that the image's tags lack. */}}
          image: "{{ .image.repository }}:{{ .image.tag | default (regexFind `^v\d+\.\d+\.\d+` $.Capabilities.KubeVersion.Version) }}"
          imagePullPolicy: {{ .image.pullPolicy }}
          resources: {{ toJson .resources }}
          {{- end }}
          command:
            - kube-scheduler
            - --config=/etc/vgpu-extender/scheduler.yaml
            {{- if include "vgpu-extender.dra" . }}
            - --feature-gates=DRAConsumableCapacity=true
            {{- end }}
          # Both probes ask the extender, so that a dead one takes its scheduler out of the election.
          startupProbe: *started
          livenessProbe:
            httpGet: {path: /healthz, port: 9395}
            periodSeconds: 1
            failureThreshold: 3
          lifecycle: *drained
          securityContext: {{- include "vgpu-extender.securityContext" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/vgpu-extender, readOnly: true}
      volumes:
        - name: config
          configMap: {name: vgpu-extender}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: vgpu-extender}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "vgpu-extender.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: vgpu-extender}
