# promtool test rules alerts.test.yml. All is well for ten minutes, and then everything goes wrong.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'tidemark_events_total{stream="views", outcome="accepted"}', values: 0+100x30 }
      - { series: 'up{job="tidemark", instance="a"}', values: 1x9 0x20 }
      - { series: 'tidemark_service_failing{service="redis"}', values: 0x9 1x20 }
      - { series: 'tidemark_stuck{group="shop.publish"}', values: 0x9 1x20 }
      - { series: 'tidemark_lag_records{stream="views"}', values: 0x9 200000+50000x20 }
      - { series: 'tidemark_watermark_delay_seconds{stream="views"}', values: 10x9 1000+60x20 }
      - { series: 'tidemark_dead_letters_total{stream="views", reason="not_json"}', values: 0x19 1x10 }
      - { series: 'tidemark_unusable_values_total{stream="views", field="bytes"}', values: 0x9 1+1x20 }
      - { series: 'tidemark_guessed_times_total{stream="views"}', values: 0x9 1+1x20 }
      - { series: 'tidemark_field_seen{stream="views", field="bytes", instance="a"}', values: 0x30 }
      - { series: 'tidemark_field_seen{stream="views", field="page", instance="a"}', values: 0x30 }
      - { series: 'tidemark_field_seen{stream="views", field="page", instance="b"}', values: 1x30 }
      - { series: 'tidemark_events_total{stream="views", outcome="too_late"}', values: 0x9 10+10x20 }
      - { series: 'tidemark_rebalances_total{instance="a"}', values: 0x9 10+10x20 }
    alert_rule_test:
      - { alertname: TidemarkDown, eval_time: 9m, exp_alerts: [] }
      - alertname: TidemarkDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical, job: tidemark, instance: a }
            exp_annotations:
              summary: "The worker a does not answer"
              remedy: "Read the last line of its log: a worker that stops names the cause and the way out."
      - { alertname: TidemarkServiceFailing, eval_time: 9m, exp_alerts: [] }
      - alertname: TidemarkServiceFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical, service: redis }
            exp_annotations:
              summary: "Workers cannot use redis"
              remedy: "Run tidemark check, and bring the service back. Nothing is lost meanwhile, and the workers go on by themselves."
      - { alertname: TidemarkStuck, eval_time: 9m, exp_alerts: [] }
      - alertname: TidemarkStuck
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical, group: shop.publish }
            exp_annotations:
              summary: "The stage shop.publish makes no progress"
              remedy: "Read /readyz or the log of the worker: both name the cause."
      - { alertname: TidemarkFallingBehind, eval_time: 9m, exp_alerts: [] }
      - alertname: TidemarkFallingBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, stream: views }
            exp_annotations:
              summary: "The lag of views keeps growing"
              remedy: "If tidemark_write_seconds is high, that service is the limit. Otherwise add workers, and partitions if each has one already."
      - { alertname: TidemarkWatermarkStuck, eval_time: 9m, exp_alerts: [] }
      - alertname: TidemarkWatermarkStuck
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, stream: views }
            exp_annotations:
              summary: "The windows of views are a quarter of an hour behind"
              remedy: "Run tidemark status, which names the partition that holds them back. Ignore this during a backfill."
      - { alertname: TidemarkDeadLetters, eval_time: 9m, exp_alerts: [] }
      - alertname: TidemarkDeadLetters
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, stream: views, reason: not_json }
            exp_annotations:
              summary: "Events of views are dead letters: not_json"
              remedy: "Run tidemark watch dead for the reasons, mend the producer or the configuration, and feed them in again."
      - { alertname: TidemarkUnusableValues, eval_time: 9m, exp_alerts: [] }
      - alertname: TidemarkUnusableValues
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, stream: views, field: bytes }
            exp_annotations:
              summary: "Values of bytes in views are left out"
              remedy: "Run tidemark status for an example. If they are placeholders for no value, silence this for the field."
      - { alertname: TidemarkGuessedTimes, eval_time: 9m, exp_alerts: [] }
      - alertname: TidemarkGuessedTimes
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, stream: views }
            exp_annotations:
              summary: "The year or the offset of times in views is guessed"
              remedy: "Run tidemark status for an example, and have the producer send both."
      - { alertname: TidemarkFieldNeverSeen, eval_time: 9m, exp_alerts: [] }
      - alertname: TidemarkFieldNeverSeen
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, stream: views, field: bytes }
            exp_annotations:
              summary: "No event of views has had the field bytes"
              remedy: "Run tidemark status, which names the nearest field that events do have."
      - { alertname: TidemarkTooLate, eval_time: 9m, exp_alerts: [] }
      - alertname: TidemarkTooLate
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, stream: views }
            exp_annotations:
              summary: "Over 1% of views comes too late for its windows"
              remedy: "Run tidemark advise on a sample, and raise allowed_lateness or watermark_delay."
      - { alertname: TidemarkRebalancing, eval_time: 9m, exp_alerts: [] }
      - alertname: TidemarkRebalancing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "Partitions keep moving on a"
              remedy: "Look for a worker that restarts, or that is starved of CPU for longer than session.timeout.ms."
