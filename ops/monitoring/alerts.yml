# Prometheus alert rules. They expect the scrape job to be named tidemark.
groups:
  - name: tidemark
    rules:
      - alert: TidemarkDown
        expr: up{job="tidemark"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The worker {{ $labels.instance }} does not answer"
          remedy: "Read the last line of its log: a worker that stops names the cause and the way out."
      - alert: TidemarkServiceFailing
        expr: max by (service) (tidemark_service_failing) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Workers cannot use {{ $labels.service }}"
          remedy: "Run tidemark check, and bring the service back. Nothing is lost meanwhile, and the workers go on by themselves."
      - alert: TidemarkStuck
        expr: max by (group) (tidemark_stuck) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The stage {{ $labels.group }} makes no progress"
          remedy: "Read /readyz or the log of the worker: both name the cause."
      - alert: TidemarkFallingBehind
        expr: sum by (stream) (tidemark_lag_records) > 100000 and sum by (stream) (deriv(tidemark_lag_records[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The lag of {{ $labels.stream }} keeps growing"
          remedy: "If tidemark_write_seconds is high, that service is the limit. Otherwise add workers, and partitions if each has one already."
      - alert: TidemarkWatermarkStuck
        expr: max by (stream) (tidemark_watermark_delay_seconds) > 900
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The windows of {{ $labels.stream }} are a quarter of an hour behind"
          remedy: "Run tidemark status, which names the partition that holds them back. Ignore this during a backfill."
      - alert: TidemarkDeadLetters
        expr: sum by (stream, reason) (increase(tidemark_dead_letters_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Events of {{ $labels.stream }} are dead letters: {{ $labels.reason }}"
          remedy: "Run tidemark watch dead for the reasons, mend the producer or the configuration, and feed them in again."
      - alert: TidemarkUnusableValues
        expr: sum by (stream, field) (increase(tidemark_unusable_values_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Values of {{ $labels.field }} in {{ $labels.stream }} are left out"
          remedy: "Run tidemark status for an example. If they are placeholders for no value, silence this for the field."
      - alert: TidemarkGuessedTimes
        expr: sum by (stream) (increase(tidemark_guessed_times_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The year or the offset of times in {{ $labels.stream }} is guessed"
          remedy: "Run tidemark status for an example, and have the producer send both."
      - alert: TidemarkFieldNeverSeen
        expr: max by (stream, field) (tidemark_field_seen) == 0 and on (stream) sum by (stream) (tidemark_events_total{outcome="accepted"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "No event of {{ $labels.stream }} has had the field {{ $labels.field }}"
          remedy: "Run tidemark status, which names the nearest field that events do have."
      - alert: TidemarkTooLate
        expr: sum by (stream) (rate(tidemark_events_total{outcome="too_late"}[5m])) > 0.01 * sum by (stream) (rate(tidemark_events_total{outcome="accepted"}[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of {{ $labels.stream }} comes too late for its windows"
          remedy: "Run tidemark advise on a sample, and raise allowed_lateness or watermark_delay."
      - alert: TidemarkRebalancing
        expr: sum by (instance) (increase(tidemark_rebalances_total[10m])) > 40
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Partitions keep moving on {{ $labels.instance }}"
          remedy: "Look for a worker that restarts, or that is starved of CPU for longer than session.timeout.ms."
