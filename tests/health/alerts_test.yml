# For `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - name: faults that last are named, and one that passes is not
    interval: 1m
    input_series:
      - series: railcheck_leader{job="r", instance="a"}
        values: 1x40
      - series: railcheck_leader{job="r", instance="b"}
        values: 0x40
      - series: railcheck_fault{job="r", node="gpu7", port="mlx5_3", code="link-down", severity="error"}
        values: 1x10 stale
      - series: railcheck_fault{job="r", node="gpu8", port="mlx5_0", code="link-down", severity="error"}
        values: _ _ _ _ 1 1 stale
      - series: railcheck_fault{job="r", node="gpu9", port="eth0", code="link-errors", severity="warning"}
        values: 1x40
      - series: railcheck_fault{job="r", node="gpu1", code="node-missing", severity="error"}
        values: 1x40
      - series: railcheck_unnamed_faults{job="r"}
        values: 0x40
      - series: railcheck_nodes{job="r", state="odd"}
        values: 2x40
      - series: railcheck_nodes{job="r", state="usual"}
        values: 98x40
    alert_rule_test:
      - eval_time: 10m
        alertname: RailcheckNodeSick
        exp_alerts:
          - exp_labels: { job: r, node: gpu7, port: mlx5_3, code: link-down, severity: critical }
            exp_annotations:
              summary: "gpu7 mlx5_3: link-down"
              description: See `railcheck nodes gpu7` and `railcheck explain link-down`.
    promql_expr_test:
      - eval_time: 35m
        expr: count by (alertname, node) (ALERTS)
        exp_samples:
          - { labels: '{alertname="RailcheckLinkDoubtful", node="gpu9"}', value: 1 }
          - { labels: '{alertname="RailcheckAgentGone", node="gpu1"}', value: 1 }

  - name: a fleet in trouble, and then no coordinator at all
    interval: 1m
    input_series:
      - series: railcheck_leader{job="r"}
        values: 0x10 stale
      - series: railcheck_unnamed_faults{job="r"}
        values: 11x10 stale
      - series: railcheck_nodes{job="r", state="odd"}
        values: 11x10 stale
      - series: railcheck_nodes{job="r", state="usual"}
        values: 89x10 stale
    promql_expr_test:
      - eval_time: 6m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="RailcheckNoLeader"}', value: 1 }
          - { labels: '{alertname="RailcheckFaultsUnnamed"}', value: 1 }
          - { labels: '{alertname="RailcheckManyNodesOdd"}', value: 1 }
      - eval_time: 20m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="RailcheckNoLeader"}', value: 1 }
