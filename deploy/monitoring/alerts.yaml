groups:
  - name: bpa-operator
    rules:
      - alert: BpaNoLeader
        expr: absent(bpa_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the operator leads, so no Provisioning is acted on. Run `bpa check`.
      - alert: BpaSourceFailing
        expr: sum by (source) (bpa_source_feeds{state="failing"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The source {{ $labels.source }} is failing, so new machines wait. Run `bpa check`.
      - alert: BpaClusterFailed
        expr: sum(bpa_clusters{phase="Failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A cluster needs a person. Run `bpa status -A`.
      - alert: BpaReconcilesFailing
        expr: sum(rate(bpa_reconciles_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing the operator. Read its log.
      - alert: BpaQueueStuck
        expr: sum(bpa_runs_queued) > 0 unless sum(increase(bpa_run_duration_seconds_count[1h])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Runs are queued and none ends, so a stuck Job may hold the slots. Run `bpa status -A`.
