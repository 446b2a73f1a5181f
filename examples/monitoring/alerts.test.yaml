# promtool test rules alerts.test.yaml: each alert is quiet before its cause, and fires after it.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="outgate"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: OutgateDown, eval_time: 11m}
      - alertname: OutgateDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: outgate}
            exp_annotations:
              summary: outgate does not answer, so its workloads may have no way out.
  - interval: 1m
    input_series:
      - {series: 'outgate_log_healthy', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: OutgateLogUnwritable, eval_time: 10m}
      - alertname: OutgateLogUnwritable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Events cannot be written, so new traffic is refused.
  - interval: 1m
    input_series:
      - {series: 'outgate_events_dropped_total', values: 0x9 4x20}
    alert_rule_test:
      - {alertname: OutgateEventsLost, eval_time: 9m}
      - alertname: OutgateEventsLost
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Events were lost while the log could not be written.
  - interval: 1m
    input_series:
      - {series: 'outgate_denials_total{reason="metadata_address"}', values: 0x9 1x20}
      - {series: 'outgate_denials_total{reason="host_not_allowed"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: OutgateSignOfAttack, eval_time: 9m}
      - alertname: OutgateSignOfAttack
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, reason: metadata_address}
            exp_annotations:
              summary: "Look at `outgate report --reason metadata_address`."
  - interval: 1m
    input_series:
      - {series: 'outgate_decisions_total{via="dns", decision="deny"}', values: 0+60x10 600+3000x20}
    alert_rule_test:
      - {alertname: OutgateDnsDenialFlood, eval_time: 12m}
      - alertname: OutgateDnsDenialFlood
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, via: dns, decision: deny}
            exp_annotations:
              summary: Denied look-ups keep coming, as from a DNS tunnel or a retry loop.
  - interval: 1m
    input_series:
      - {series: 'outgate_manifests_invalid', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: OutgateManifestInvalid, eval_time: 13m}
      - alertname: OutgateManifestInvalid
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A changed manifest does not load, and the last good one is still in force.
  - interval: 1m
    input_series:
      - {series: 'outgate_report_only', values: 1x70}
    alert_rule_test:
      - {alertname: OutgateReportOnly, eval_time: 50m}
      - alertname: OutgateReportOnly
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: What the manifest denies is being let through.
  - interval: 1m
    input_series:
      - {series: 'outgate_decisions_total{via="connect", decision="allow"}', values: 0+100x40}
      - {series: 'outgate_decisions_total{via="connect", decision="error"}', values: 0+1x15 15+50x25}
    alert_rule_test:
      - {alertname: OutgateAllowedTrafficFails, eval_time: 15m}
      - alertname: OutgateAllowedTrafficFails
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: More than a tenth of allowed traffic fails; outgate_errors_total says why.
