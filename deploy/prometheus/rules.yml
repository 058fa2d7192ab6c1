# Pabal raises its own alerts. This is the one that it cannot: that nothing is left to raise them.
# With several installations in one Prometheus, repeat the rule with a {job="..."} for each.
groups:
  - name: pabal
    rules:
      - alert: PabalDown
        expr: absent(time() - pabal_alerts_judged_timestamp_seconds < 120)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Pabal is down, or none of its processes has the alerts role
          runbook_url: docs/operations/runbook.md#pabal-down
