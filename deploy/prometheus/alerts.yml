# A standby reports the same slot and table as the active relay, so figures are taken once for each outbox.
groups:
  - name: outbox-relay
    rules:
      - alert: OutboxRelayDown
        expr: max by (outbox) (up{job="outbox-relay"}) == 0 or absent(up{job="outbox-relay"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No relay answers.
          runbook_url: docs/runbook.md#relay_down

      - alert: OutboxRelayBlocked
        expr: outbox_relay_problem and ignoring (reason, state) outbox_relay_state{state="blocked"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The relay is blocked: {{ $labels.reason }}."
          runbook_url: "docs/runbook.md#{{ $labels.reason }}"

      - alert: OutboxRelayWaiting
        expr: outbox_relay_problem and ignoring (reason, state) outbox_relay_state{state="waiting"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The relay has been waiting for 5 minutes: {{ $labels.reason }}."
          runbook_url: "docs/runbook.md#{{ $labels.reason }}"

      - alert: OutboxRelayNotDelivering
        # The two rules above start over with each new reason, and say nothing of standbys. This one comes
        # after them, so that it sees their outcome.
        expr: >
          max by (outbox) (outbox_relay_state{state="delivering"}) == 0
          unless on (outbox) ALERTS{alertname=~"OutboxRelay(Blocked|Waiting)", alertstate="firing"}
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No relay has delivered for 5 minutes.
          runbook_url: docs/runbook.md#relay_down

      - alert: OutboxSlotLag
        expr: max by (outbox) (outbox_relay_slot_lag_bytes) > 256 * 1024 * 1024
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The slot is {{ $value | humanize1024 }}B behind."
          runbook_url: docs/runbook.md#slot_lag

      - alert: OutboxEventsLate
        # A dead letter is old by nature, and has an alert of its own.
        expr: >
          max by (outbox) (outbox_relay_oldest_unpublished_age_seconds) > 60
          unless on (outbox) outbox_relay_dead_letters > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "An event has been waiting for {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#slot_lag

      - alert: OutboxWalNearLimit
        expr: >
          max by (outbox) (outbox_relay_slot_retained_bytes / outbox_relay_slot_retained_limit_bytes) > 0.8
          or max by (outbox) (
            predict_linear(outbox_relay_slot_retained_bytes[15m], 3600) / outbox_relay_slot_retained_limit_bytes
          ) > 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The slot is near max_slot_wal_keep_size, or reaches it within an hour.
          runbook_url: docs/runbook.md#wal_retention

      - alert: OutboxWalUnbounded
        expr: >
          max by (outbox) (
            outbox_relay_slot_retained_bytes unless outbox_relay_slot_retained_limit_bytes
          ) > 4 * 1024 * 1024 * 1024
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The slot keeps {{ $value | humanize1024 }}B of WAL, with no limit."
          runbook_url: docs/runbook.md#wal_retention

      - alert: OutboxSlotInvalidated
        expr: max by (outbox) (outbox_relay_slot_invalidated) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Postgres has invalidated the slot.
          runbook_url: docs/runbook.md#gap

      - alert: OutboxDeadLetters
        expr: max by (outbox) (outbox_relay_dead_letters) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Events that cannot be published: {{ $value }}."
          runbook_url: docs/runbook.md#dead_letters

      - alert: OutboxIncident
        expr: max by (outbox) (outbox_relay_open_incidents) > 0
        labels: { severity: critical }
        annotations:
          summary: "Incidents with orphans or lost events that nobody has acknowledged: {{ $value }}."
          runbook_url: docs/runbook.md#incident
