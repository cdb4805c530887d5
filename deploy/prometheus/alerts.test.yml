# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: one relay of two is enough
    interval: 1m
    input_series:
      - { series: 'up{job="outbox-relay", outbox="shop", instance="a"}', values: 0x10 }
      - { series: 'up{job="outbox-relay", outbox="shop", instance="b"}', values: 1x4 0x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: OutboxRelayDown, exp_alerts: [] }
      - eval_time: 7m
        alertname: OutboxRelayDown
        exp_alerts:
          - exp_labels: { outbox: shop, severity: critical }
            exp_annotations:
              summary: "No relay answers."
              runbook_url: docs/runbook.md#relay_down

  - name: no relay is scraped at all
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x5 }
    alert_rule_test:
      - eval_time: 2m
        alertname: OutboxRelayDown
        exp_alerts:
          - exp_labels: { job: outbox-relay, severity: critical }
            exp_annotations:
              summary: "No relay answers."
              runbook_url: docs/runbook.md#relay_down

  - name: only standbys
    interval: 1m
    input_series:
      - { series: 'outbox_relay_state{outbox="shop", state="delivering"}', values: 1x5 0x10 }
    alert_rule_test:
      - { eval_time: 6m, alertname: OutboxRelayNotDelivering, exp_alerts: [] }
      - eval_time: 12m
        alertname: OutboxRelayNotDelivering
        exp_alerts:
          - exp_labels: { outbox: shop, severity: critical }
            exp_annotations:
              summary: "No relay has delivered for 5 minutes."
              runbook_url: docs/runbook.md#relay_down

  - name: a reason that keeps changing
    interval: 1m
    input_series:
      - { series: 'outbox_relay_state{outbox="shop", state="delivering"}', values: 0x7 }
      - { series: 'outbox_relay_state{outbox="shop", state="waiting"}', values: 1x7 }
      - { series: 'outbox_relay_problem{outbox="shop", reason="nats_unavailable"}', values: 1 1 stale _ 1 1 stale _ }
      - { series: 'outbox_relay_problem{outbox="shop", reason="rechecking"}', values: _ _ 1 1 stale _ 1 1 }
    alert_rule_test:
      - { eval_time: 7m, alertname: OutboxRelayWaiting, exp_alerts: [] }
      - eval_time: 7m
        alertname: OutboxRelayNotDelivering
        exp_alerts:
          - exp_labels: { outbox: shop, severity: critical }
            exp_annotations:
              summary: "No relay has delivered for 5 minutes."
              runbook_url: docs/runbook.md#relay_down

  - name: a block links to its own reason
    interval: 1m
    input_series:
      - { series: 'outbox_relay_state{outbox="shop", state="blocked"}', values: 1x10 }
      - { series: 'outbox_relay_state{outbox="shop", state="waiting"}', values: 0x10 }
      - { series: 'outbox_relay_state{outbox="shop", state="delivering"}', values: 0x10 }
      - { series: 'outbox_relay_problem{outbox="shop", reason="stream_full"}', values: 1x10 }
    alert_rule_test:
      - { eval_time: 8m, alertname: OutboxRelayWaiting, exp_alerts: [] }
      - { eval_time: 8m, alertname: OutboxRelayNotDelivering, exp_alerts: [] }
      - eval_time: 2m
        alertname: OutboxRelayBlocked
        exp_alerts:
          - exp_labels: { outbox: shop, severity: critical, reason: stream_full }
            exp_annotations:
              summary: "The relay is blocked: stream_full."
              runbook_url: docs/runbook.md#stream_full

  - name: a short outage wakes nobody
    interval: 1m
    input_series:
      - { series: 'outbox_relay_state{outbox="shop", state="waiting"}', values: 1x10 }
      - { series: 'outbox_relay_state{outbox="shop", state="delivering"}', values: 0x10 }
      - { series: 'outbox_relay_problem{outbox="shop", reason="nats_unavailable"}', values: 1x10 }
    alert_rule_test:
      - { eval_time: 4m, alertname: OutboxRelayWaiting, exp_alerts: [] }
      - { eval_time: 5m, alertname: OutboxRelayNotDelivering, exp_alerts: [] }
      - eval_time: 6m
        alertname: OutboxRelayWaiting
        exp_alerts:
          - exp_labels: { outbox: shop, severity: critical, reason: nats_unavailable }
            exp_annotations:
              summary: "The relay has been waiting for 5 minutes: nats_unavailable."
              runbook_url: docs/runbook.md#nats_unavailable

  - name: lag
    interval: 1m
    input_series:
      - { series: 'outbox_relay_slot_lag_bytes{outbox="shop"}', values: 1000x5 536870912x10 }
    alert_rule_test:
      - { eval_time: 8m, alertname: OutboxSlotLag, exp_alerts: [] }
      - eval_time: 12m
        alertname: OutboxSlotLag
        exp_alerts:
          - exp_labels: { outbox: shop, severity: warning }
            exp_annotations:
              summary: "The slot is 512MiB behind."
              runbook_url: docs/runbook.md#slot_lag

  - name: late events, until a dead letter explains them
    interval: 1m
    input_series:
      - { series: 'outbox_relay_oldest_unpublished_age_seconds{outbox="shop"}', values: 0+60x10 }
      - { series: 'outbox_relay_dead_letters{outbox="shop"}', values: 0x5 2x5 }
    alert_rule_test:
      - { eval_time: 5m, alertname: OutboxDeadLetters, exp_alerts: [] }
      - eval_time: 5m
        alertname: OutboxEventsLate
        exp_alerts:
          - exp_labels: { outbox: shop, severity: warning }
            exp_annotations:
              summary: "An event has been waiting for 5m 0s."
              runbook_url: docs/runbook.md#slot_lag
      - { eval_time: 8m, alertname: OutboxEventsLate, exp_alerts: [] }
      - eval_time: 8m
        alertname: OutboxDeadLetters
        exp_alerts:
          - exp_labels: { outbox: shop, severity: warning }
            exp_annotations:
              summary: "Events that cannot be published: 2."
              runbook_url: docs/runbook.md#dead_letters

  - name: an incident, until it is acknowledged
    interval: 1m
    input_series:
      - series: 'outbox_relay_open_incidents{outbox="shop", instance="a"}'
        values: "0 1 1 0"
    alert_rule_test:
      - { eval_time: 0m, alertname: OutboxIncident, exp_alerts: [] }
      - eval_time: 1m
        alertname: OutboxIncident
        exp_alerts:
          - exp_labels: { outbox: shop, severity: critical }
            exp_annotations:
              summary: "Incidents with orphans or lost events that nobody has acknowledged: 1."
              runbook_url: docs/runbook.md#incident
      - { eval_time: 3m, alertname: OutboxIncident, exp_alerts: [] }

  - name: WAL that will reach its limit
    interval: 1m
    input_series:
      - { series: 'outbox_relay_slot_retained_bytes{outbox="shop"}', values: 100x20 100+20x20 }
      - { series: 'outbox_relay_slot_retained_limit_bytes{outbox="shop"}', values: 1000x41 }
    alert_rule_test:
      - { eval_time: 20m, alertname: OutboxWalNearLimit, exp_alerts: [] }
      - eval_time: 40m
        alertname: OutboxWalNearLimit
        exp_alerts:
          - exp_labels: { outbox: shop, severity: critical }
            exp_annotations:
              summary: "The slot is near max_slot_wal_keep_size, or reaches it within an hour."
              runbook_url: docs/runbook.md#wal_retention

  - name: WAL with no limit
    interval: 1m
    input_series:
      - { series: 'outbox_relay_slot_retained_bytes{outbox="shop"}', values: 5368709120x10 }
    alert_rule_test:
      - { eval_time: 6m, alertname: OutboxWalNearLimit, exp_alerts: [] }
      - eval_time: 6m
        alertname: OutboxWalUnbounded
        exp_alerts:
          - exp_labels: { outbox: shop, severity: warning }
            exp_annotations:
              summary: "The slot keeps 5GiB of WAL, with no limit."
              runbook_url: docs/runbook.md#wal_retention

  - name: an invalidated slot
    interval: 1m
    input_series:
      - { series: 'outbox_relay_slot_invalidated{outbox="shop"}', values: 0x2 1x5 }
    alert_rule_test:
      - { eval_time: 2m, alertname: OutboxSlotInvalidated, exp_alerts: [] }
      - eval_time: 5m
        alertname: OutboxSlotInvalidated
        exp_alerts:
          - exp_labels: { outbox: shop, severity: critical }
            exp_annotations:
              summary: "Postgres has invalidated the slot."
              runbook_url: docs/runbook.md#gap
