# Prometheus rules. For the Prometheus operator, make this the spec of a PrometheusRule.
groups:
  - name: vgpu-extender
    rules:
      - alert: VgpuExtenderNoLeader
        expr: absent(vgpu_extender_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so no GPU pod is scheduled and nothing is admitted.
          description: Run `vgpu-extender doctor`, and read the replicas' logs. HAMi's scheduler may be active.
      - alert: VgpuExtenderSeveralLeaders
        expr: sum(vgpu_extender_leader) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: More than one replica leads, so cards can be given out twice.
          description: Check that every replica runs with the same --lease and --namespace.
      - alert: VgpuExtenderLedgerDrift
        expr: vgpu_extender_ledger_drift > 0
        labels: {severity: critical}
        annotations:
          summary: The leader's record of cards differs from the API server's objects.
          description: Keep its log, which names the differences. Then delete its pod, so that the ledger is rebuilt.
      - alert: VgpuExtenderCardOvercommitted
        expr: hami_node_gpu_memory_allocated_ratio > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pods on {{ $labels.device_uuid }} of node {{ $labels.node }} have more memory than the card."
          description: Find them with `vgpu-extender status`. Another scheduler bound them, or the card has shrunk.
      - alert: VgpuExtenderPodsOnFailedCard
        expr: vgpu_extender_failed_card_pods{reason=~"unhealthy|missing"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pods run on {{ $labels.device_uuid }} of node {{ $labels.node }}, which is {{ $labels.reason }}."
          description: Nothing evicts them. `vgpu-extender status` names them; delete them, so that their replacements get other cards.
      - alert: VgpuExtenderCardFailed
        expr: count by (node) (vgpu_extender_card_healthy == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} has cards that are unhealthy or missing: {{ $value }}."
          description: They take no new pods. Read the node's events and the log of its device plugin.
      - alert: VgpuExtenderNodeNotReady
        expr: vgpu_extender_node_unavailable_cards{reason="not_ready"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} is not ready. Cards out of use: {{ $value }}."
          description: Quota still counts them, so queues may wait for cards while they have quota. Check the node's kubelet.
      - alert: VgpuExtenderNodeCordoned
        expr: vgpu_extender_node_unavailable_cards{reason="cordoned"}
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} has been cordoned for an hour. Cards that take no new pods: {{ $value }}."
          description: Run `kubectl uncordon` once its maintenance is over.
      - alert: VgpuExtenderObjectSetAside
        expr: increase(vgpu_extender_set_aside_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "vgpu-extender failed on a {{ $labels.kind }}, which waits while the others go on."
          description: This is a bug. The log names the object and has the traceback; please report both.
      - alert: VgpuExtenderSlowFilter
        expr: >-
          histogram_quantile(0.99, sum by (le) (rate(vgpu_extender_verb_duration_seconds_bucket{verb="filter"}[5m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Filter is slow, and kube-scheduler waits for it with every GPU pod.
          description: Check whether the extender's container is short of cpu.
      - alert: VgpuExtenderSlowNodeLocks
        expr: histogram_quantile(0.9, sum by (le) (rate(vgpu_extender_node_lock_wait_seconds_bucket[10m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Binds wait long for node locks.
          description: A device plugin is slow or down, or pods keep coming faster than one in 2 s for a node. Look for nodes that keep the annotation hami.io/mutex.lock.
      - alert: VgpuExtenderApiFailures
        expr: >-
          sum(rate(vgpu_extender_api_requests_total{code=~"0|401|403|429|5.."}[5m]))
          / sum(rate(vgpu_extender_api_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the calls to the API server fail.
          description: The log names the calls. 403 means missing RBAC or a policy that refuses us.
      - alert: VgpuExtenderConfigRefused
        expr: vgpu_extender_config_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An edit of the config file is invalid. A replica that restarts will not come up.
          description: The log names the key. Correct it.
      - alert: VgpuExtenderQueueInactive
        expr: >-
          kueue_cluster_queue_status{status="pending"} == 1
          and on (cluster_queue) sum by (cluster_queue) (kueue_pending_workloads) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Work waits in ClusterQueue {{ $labels.cluster_queue }}, which can admit nothing."
          description: Run `vgpu-extender doctor`.
