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
      - {series: bpa_cluster_unreachable, values: 0x200}
      - {series: bpa_cluster_nodes_not_ready, values: 0x200}
      - {series: bpa_cluster_nodes_cordoned, values: 0x200}
      - {series: bpa_cluster_certificates_expiring, values: 0x200}
      - {series: bpa_cluster_settings_unapplied, values: 0x200}
      - {series: bpa_cluster_runs_failed, values: 0x200}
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
  - name: a cluster's trouble names it, if its series do
    input_series:
      - {series: bpa_leader, values: 1x200}
      - {series: bpa_cluster_unreachable, values: 1x200}
      - {series: 'bpa_cluster_unreachable{provisioning="sites/edge"}', values: 1x200}
      - {series: 'bpa_cluster_nodes_not_ready{provisioning="sites/edge"}', values: 1x200}
      - {series: 'bpa_cluster_nodes_cordoned{provisioning="sites/edge"}', values: 1x200}
      - {series: 'bpa_cluster_certificates_expiring{provisioning="sites/edge"}', values: 1x200}
      - {series: 'bpa_cluster_settings_unapplied{provisioning="sites/edge"}', values: 1x200}
      - {series: 'bpa_cluster_backup_stale{provisioning="sites/edge"}', values: 1x200}
      - {series: 'bpa_cluster_runs_failed{provisioning="sites/edge"}', values: 1x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", provisioning="sites/edge"})
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="BpaClusterUnreachable"}', value: 1}
          - {labels: '{alertname="BpaNodesNotReady"}', value: 1}
          - {labels: '{alertname="BpaNodesCordoned"}', value: 1}
          - {labels: '{alertname="BpaCertificatesExpiring"}', value: 1}
          - {labels: '{alertname="BpaSettingsNotApplied"}', value: 1}
          - {labels: '{alertname="BpaBackupStale"}', value: 1}
          - {labels: '{alertname="BpaRunFailed"}', value: 1}
    alert_rule_test:
      - alertname: BpaClusterUnreachable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: A cluster does not answer. Run `bpa status -A`.}
          - exp_labels: {severity: critical, provisioning: sites/edge}
            exp_annotations: {summary: sites/edge does not answer. Run `bpa status -A`.}
