# Prometheus alerting rules. docs/runbook.md has a section for each, under its name.
# They take one `job` to be one service, on one database.
groups:
  - name: omnibox
    rules:
      - alert: OmniboxDeadMessages
        expr: max by (job, schema, role, name) (omnibox_stored_messages{state="dead"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.role }} {{ $labels.name }} has dead messages, which hold their keys"
      - alert: OmniboxMessagesWaiting
        expr: max by (job, schema, role, name) (omnibox_waiting_age_seconds) > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.role }} {{ $labels.name }} has had a message waiting for over 15 minutes"
      - alert: OmniboxUnhandledMessages
        expr: max by (job, schema, role, name) (omnibox_stored_messages{state="unhandled"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "group {{ $labels.name }} stores messages that no handler takes"
      - alert: OmniboxRelayStalled
        expr: max by (job, schema, role, name) (omnibox_backlog_age_seconds) > 300
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "relay {{ $labels.name }} has not passed an event that is over 5 minutes old"
      - alert: OmniboxGroupLagging
        expr: |
          max by (job, schema, role, name) (omnibox_lag_records) > 10000
          or (
            max by (job, schema, role, name) (omnibox_lag_records) > 100
            unless sum by (job, schema, role, name) (increase(omnibox_messages_total[5m])) > 0
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "group {{ $labels.name }} is far behind the broker, or behind and not moving"
      - alert: OmniboxRecordsLost
        expr: max by (job, schema, role, name) (omnibox_lost_records) > 0
        labels:
          severity: critical
        annotations:
          summary: "records expired on the broker before group {{ $labels.name }} read them"
      - alert: OmniboxNotRunning
        expr: |
          max by (job, schema, role, name) (omnibox_replicas) == 0
          unless max by (job, schema, role, name) (omnibox_paused) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "no process runs {{ $labels.role }} {{ $labels.name }}"
      - alert: OmniboxPaused
        expr: max by (job, schema, role, name) (omnibox_paused) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.role }} {{ $labels.name }} has been paused for an hour"
      - alert: OmniboxPruningOverdue
        expr: max by (job, schema) (omnibox_pruning_overdue_seconds) > 6 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "schema {{ $labels.schema }} has been due for pruning for 6 hours"
      - alert: OmniboxNotAlive
        expr: omnibox_live == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "a task on {{ $labels.instance }} has ended or makes no progress"
      - alert: OmniboxNotReady
        expr: omnibox_ready == 0 unless omnibox_live == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database"
      - alert: OmniboxSilent
        expr: count by (job) (max_over_time(omnibox_live[1d])) unless count by (job) (omnibox_live)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "job {{ $labels.job }} has stopped reporting"
