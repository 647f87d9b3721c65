# For `promtool test rules`. Each service is well for 10 minutes, in trouble for 80, and then well again.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: 'omnibox_stored_messages{job="ledger",instance="a",schema="omnibox",role="group",name="ledger",state="dead"}'
        values: 0x10 2x80 0x30
      - series: 'omnibox_stored_messages{job="ledger",instance="a",schema="omnibox",role="group",name="ledger",state="waiting"}'
        values: 5x120
    alert_rule_test:
      - {alertname: OmniboxDeadMessages, eval_time: 10m}
      - alertname: OmniboxDeadMessages
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, schema: omnibox, role: group, name: ledger, severity: critical}
            exp_annotations: {summary: "group ledger has dead messages, which hold their keys"}
      - {alertname: OmniboxDeadMessages, eval_time: 110m}
  - interval: 1m
    input_series:
      - series: 'omnibox_waiting_age_seconds{job="ledger",instance="a",schema="omnibox",role="group",name="ledger"}'
        values: 30x10 1000x80 30x30
    alert_rule_test:
      - {alertname: OmniboxMessagesWaiting, eval_time: 10m}
      - alertname: OmniboxMessagesWaiting
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, schema: omnibox, role: group, name: ledger, severity: warning}
            exp_annotations: {summary: "group ledger has had a message waiting for over 15 minutes"}
      - {alertname: OmniboxMessagesWaiting, eval_time: 110m}
  - interval: 1m
    input_series:
      - series: 'omnibox_stored_messages{job="ledger",instance="a",schema="omnibox",role="group",name="ledger",state="unhandled"}'
        values: 0x10 1x80 0x30
    alert_rule_test:
      - {alertname: OmniboxUnhandledMessages, eval_time: 10m}
      - alertname: OmniboxUnhandledMessages
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, schema: omnibox, role: group, name: ledger, severity: warning}
            exp_annotations: {summary: "group ledger stores messages that no handler takes"}
      - {alertname: OmniboxUnhandledMessages, eval_time: 110m}
  - interval: 1m
    input_series:
      - series: 'omnibox_backlog_age_seconds{job="ledger",instance="a",schema="omnibox",role="relay",name="default"}'
        values: 1x10 400x80 1x30
    alert_rule_test:
      - {alertname: OmniboxRelayStalled, eval_time: 10m}
      - alertname: OmniboxRelayStalled
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, schema: omnibox, role: relay, name: default, severity: critical}
            exp_annotations: {summary: "relay default has not passed an event that is over 5 minutes old"}
      - {alertname: OmniboxRelayStalled, eval_time: 110m}
  - interval: 1m
    input_series:
      - series: 'omnibox_lag_records{job="ledger",instance="a",schema="omnibox",role="group",name="ledger"}'
        values: 500x120
      - series: 'omnibox_messages_total{job="ledger",instance="a",schema="omnibox",role="group",name="ledger",outcome="handled"}'
        values: 0+10x10 100x80 100+10x30
    alert_rule_test:
      - {alertname: OmniboxGroupLagging, eval_time: 10m}
      - alertname: OmniboxGroupLagging
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, schema: omnibox, role: group, name: ledger, severity: warning}
            exp_annotations: {summary: "group ledger is far behind the broker, or behind and not moving"}
      - {alertname: OmniboxGroupLagging, eval_time: 110m}
  - interval: 1m
    input_series:
      - series: 'omnibox_lost_records{job="ledger",instance="a",schema="omnibox",role="group",name="ledger"}'
        values: 0x10 9x80 0x30
    alert_rule_test:
      - {alertname: OmniboxRecordsLost, eval_time: 10m}
      - alertname: OmniboxRecordsLost
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, schema: omnibox, role: group, name: ledger, severity: critical}
            exp_annotations: {summary: "records expired on the broker before group ledger read them"}
      - {alertname: OmniboxRecordsLost, eval_time: 110m}
  - interval: 1m
    input_series:
      - series: 'omnibox_replicas{job="ledger",instance="a",schema="omnibox",role="relay",name="default"}'
        values: 1x10 0x80 0x30
      - series: 'omnibox_paused{job="ledger",instance="a",schema="omnibox",role="relay",name="default"}'
        values: 0x10 0x80 1x30
    alert_rule_test:
      - {alertname: OmniboxNotRunning, eval_time: 10m}
      - alertname: OmniboxNotRunning
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, schema: omnibox, role: relay, name: default, severity: critical}
            exp_annotations: {summary: "no process runs relay default"}
      - {alertname: OmniboxNotRunning, eval_time: 110m}
  - interval: 1m
    input_series:
      - series: 'omnibox_paused{job="ledger",instance="a",schema="omnibox",role="group",name="ledger"}'
        values: 0x10 1x80 0x30
    alert_rule_test:
      - {alertname: OmniboxPaused, eval_time: 10m}
      - alertname: OmniboxPaused
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, schema: omnibox, role: group, name: ledger, severity: warning}
            exp_annotations: {summary: "group ledger has been paused for an hour"}
      - {alertname: OmniboxPaused, eval_time: 110m}
  - interval: 1m
    input_series:
      - series: 'omnibox_pruning_overdue_seconds{job="ledger",instance="a",schema="omnibox"}'
        values: 60x10 30000x80 60x30
    alert_rule_test:
      - {alertname: OmniboxPruningOverdue, eval_time: 10m}
      - alertname: OmniboxPruningOverdue
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, schema: omnibox, severity: warning}
            exp_annotations: {summary: "schema omnibox has been due for pruning for 6 hours"}
      - {alertname: OmniboxPruningOverdue, eval_time: 110m}
  - interval: 1m
    input_series:
      - series: 'omnibox_live{job="ledger",instance="a",schema="omnibox"}'
        values: 1x10 0x80 1x30
    alert_rule_test:
      - {alertname: OmniboxNotAlive, eval_time: 10m}
      - alertname: OmniboxNotAlive
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, instance: a, schema: omnibox, severity: critical}
            exp_annotations: {summary: "a task on a has ended or makes no progress"}
      - {alertname: OmniboxNotAlive, eval_time: 110m}
  - interval: 1m
    input_series:
      - series: 'omnibox_ready{job="ledger",instance="a",schema="omnibox"}'
        values: 1x10 0x80 1x30
      - series: 'omnibox_live{job="ledger",instance="a",schema="omnibox"}'
        values: 1x120
    alert_rule_test:
      - {alertname: OmniboxNotReady, eval_time: 10m}
      - alertname: OmniboxNotReady
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, instance: a, schema: omnibox, severity: critical}
            exp_annotations: {summary: "a cannot reach its database"}
      - {alertname: OmniboxNotReady, eval_time: 110m}
  - interval: 1m
    input_series:
      - series: 'omnibox_live{job="ledger",instance="a",schema="omnibox"}'
        values: 1x10 _x80 1x30
    alert_rule_test:
      - {alertname: OmniboxSilent, eval_time: 10m}
      - alertname: OmniboxSilent
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: ledger, severity: critical}
            exp_annotations: {summary: "job ledger has stopped reporting"}
      - {alertname: OmniboxSilent, eval_time: 110m}
