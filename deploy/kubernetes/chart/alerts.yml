# Alerts on the metrics of `railcheck coordinator --http`. docs/health.md says how to scrape them.
groups:
  - name: railcheck
    rules:
      - alert: RailcheckNodeSick
        expr: max by (job, node, port, code) (railcheck_fault{severity="error", code!="node-missing"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }}{{ with $labels.port }} {{ . }}{{ end }}: {{ $labels.code }}"
          description: "See `railcheck nodes {{ $labels.node }}` and `railcheck explain {{ $labels.code }}`."

      - alert: RailcheckLinkDoubtful
        expr: max by (job, node, port, code) (railcheck_fault{severity="warning"})
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} {{ $labels.port }}: {{ $labels.code }}"
          description: "See `railcheck nodes {{ $labels.node }}`."

      # Long enough for a reboot.
      - alert: RailcheckAgentGone
        expr: max by (job, node) (railcheck_fault{code="node-missing"})
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} has no live agent"
          description: "If it was taken away, run `railcheck nodes --forget {{ $labels.node }}`."

      - alert: RailcheckFaultsUnnamed
        expr: max by (job) (railcheck_unnamed_faults) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} faults raise no alert of their own"
          description: "Prometheus gives no token, or there are too many faults. See `railcheck nodes`."

      - alert: RailcheckManyNodesOdd
        expr: >-
          sum by (job) (railcheck_nodes{state="odd"}) > 1
          and sum by (job) (railcheck_nodes{state="odd"}) > 0.1 * sum by (job) (railcheck_nodes)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} nodes are odd, over a tenth of the fleet"
          description: "Suspect a switch, or a mistake in the layout. See `railcheck nodes`."

      - alert: RailcheckNoLeader
        expr: max by (job) (railcheck_leader) == 0 or absent(railcheck_leader)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "no railcheck coordinator leads"
          description: "No fault is reported meanwhile. See `systemctl status railcheck-coordinator`."
