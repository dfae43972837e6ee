# For `promtool test rules`.
rule_files: [../deploy/monitoring/alerts.yaml]
tests:
  - name: a healthy operator raises nothing
    input_series:
      - {series: 'bpa_leader{pod="a"}', values: 1x200}
      - {series: 'bpa_leader{pod="b"}', values: 0x200}
      - {series: 'bpa_source_feeds{source="lease", state="failing"}', values: 0x200}
      - {series: 'bpa_clusters{phase="Failed"}', values: 0x200}
      - {series: 'bpa_reconciles_total{result="error"}', values: 3x200}
      - {series: bpa_runs_queued, values: 5x200}
      - {series: bpa_run_duration_seconds_count, values: 0+1x200}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 3h, exp_samples: []}
  - name: each trouble raises its alert
    input_series:
      - {series: 'bpa_leader{pod="b"}', values: 0x200}
      - {series: 'bpa_source_feeds{source="lease", state="failing"}', values: 1x200}
      - {series: 'bpa_clusters{phase="Failed"}', values: 2x200}
      - {series: 'bpa_reconciles_total{result="error"}', values: 0+2x200}
      - {series: bpa_runs_queued, values: 5x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="BpaNoLeader"}', value: 1}
          - {labels: '{alertname="BpaSourceFailing"}', value: 1}
          - {labels: '{alertname="BpaClusterFailed"}', value: 1}
          - {labels: '{alertname="BpaReconcilesFailing"}', value: 1}
          - {labels: '{alertname="BpaQueueStuck"}', value: 1}
