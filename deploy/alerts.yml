# Prometheus alert rules. List this file under `rule_files`, and scrape the admin port as job "herdgate".
groups:
  - name: herdgate
    rules:
      - alert: HerdgateDown
        # Any target that has had herdgate's metrics, whatever its job is called, or one that never answered.
        expr: |
          up == 0 and on (job, instance) last_over_time(herdgate_instances[1d])
            or up{job="herdgate"} == 0
            or up{app_kubernetes_io_name="herdgate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: HerdgateDegraded
        expr: herdgate_degraded == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no read lease from Redis."
          description: It still serves, but may miss purges and cannot confirm its own. `herdgate status` says why.

      - alert: HerdgateDatabaseNotFollowed
        expr: herdgate_database_current == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is behind the database {{ $labels.database }}."
          description: Its replies say degraded, and its writes are not confirmed. `herdgate status` says why.

      - alert: HerdgateTablePurgesEverything
        expr: sum by (job, database, table) (rate(herdgate_database_changes_total{purged="everything"}[10m])) > 0.1
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "Changes to {{ $labels.table }} keep emptying the cache."
          description: List the table under `ignore` if no reply depends on it, or give it a rule.

      - alert: HerdgateWrongHits
        expr: sum by (job, route) (increase(herdgate_verified_total{result="wrong"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Hits on {{ $labels.route }} have differed from the origin's replies."
          description: Something changes them without a purge. Record traffic, and `herdgate replay` names the cause.

      - alert: HerdgateBreakerOpen
        expr: avg_over_time(herdgate_breaker_open[5m]) > 0.5
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has stopped calling {{ $labels.member }} of {{ $labels.upstream }}."
          description: If no other member is up, requests get stale entries, fallbacks or 503.

      - alert: HerdgateSheddingRequests
        expr: sum by (job, upstream) (rate(herdgate_origin_shed_total[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Requests for {{ $labels.upstream }} are not being sent."
          description: Its breaker is open, or it is too slow for its limits.

      - alert: HerdgatePurgesUnconfirmed
        expr: sum by (job) (rate(herdgate_purges_total{result="unconfirmed"}[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Not every instance confirms purges and writes.
          description: Clients may read old data after a write. `herdgate status` shows who is out of step.

      - alert: HerdgateLeasesLost
        expr: sum by (job) (increase(herdgate_leases_total{event="lost"}[10m])) > 3
        labels: { severity: warning }
        annotations:
          summary: Fetches are losing their leases, so the origin is asked more than once.
          description: Raise `redis.lease_ttl`, and see that Redis does not evict keys.

      - alert: HerdgateReloadRefused
        expr: increase(herdgate_reloads_total{result="refused"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused a new configuration."
          description: The old one stays in force, and a restart may fail. Its log names the mistake.
