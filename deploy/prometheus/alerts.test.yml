# promtool test rules alerts.test.yml. Each case also has a series that must not fire.
rule_files: [alerts.yml]
tests:
  - input_series:
      - series: prometheus_sd_http_failures_total{instance="failing"}
        values: 0+2x20
      - series: prometheus_sd_http_failures_total{instance="once"}
        values: 0x10 1x10
    alert_rule_test:
      - alertname: CloudmapSdPrometheusPollsFail
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: critical, instance: failing }
            exp_annotations: { summary: "failing cannot poll for targets, and keeps its old ones." }

  - input_series:
      - series: promscrape_discovery_http_errors_total{instance="failing"}
        values: 0+2x20
      - series: promscrape_discovery_http_errors_total{instance="once"}
        values: 0x10 1x10
    alert_rule_test:
      - alertname: CloudmapSdVmagentPollsFail
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: critical, instance: failing }
            exp_annotations: { summary: "failing cannot poll for targets, and keeps its old ones." }

  - input_series:
      - series: cloudmap_sd_routers
        values: 5x19 6x10
      - series: traefik_config_last_reload_success{instance="stale"}
        values: 1x30
      - series: traefik_config_last_reload_success{instance="fresh"}
        values: 1x20 1205x10
    alert_rule_test:
      - alertname: CloudmapSdTraefikIsStale
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical, instance: stale }
            exp_annotations: { summary: "stale has loaded nothing since the routers changed." }

  - input_series:
      - series: up{job="cloudmap-sd", instance="down"}
        values: 0x10
      - series: up{job="ecs", instance="task"}
        values: 0x10
      - series: cloudmap_sd_ready{instance="waiting"}
        values: 0x10
    alert_rule_test:
      - alertname: CloudmapSdNotAnswering
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: cloudmap-sd, instance: down }
            exp_annotations: { summary: "down refuses polls." }
          - exp_labels: { severity: critical, instance: waiting }
            exp_annotations: { summary: "waiting refuses polls." }

  - input_series:
      - series: cloudmap_sd_last_sweep_timestamp_seconds{instance="stuck"}
        values: 0x40
      - series: cloudmap_sd_last_sweep_timestamp_seconds{instance="sound"}
        values: 0+60x40
      - series: cloudmap_sd_source_last_sweep_timestamp_seconds{catalog="ns-2"}
        values: 0x40
    alert_rule_test:
      - alertname: CloudmapSdSweepIsOld
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, instance: stuck }
            exp_annotations: { summary: "No sweep has finished for half an hour in stuck." }
          - exp_labels: { severity: warning, catalog: ns-2 }
            exp_annotations: { summary: "No sweep has finished for half an hour in ns-2." }

  - input_series:
      - series: cloudmap_sd_service_closed_routers{cluster="shop", service="api"}
        values: 1x5
      - series: cloudmap_sd_service_closed_routers{cluster="shop", service="brief"}
        values: _x4 1
    alert_rule_test:
      - alertname: CloudmapSdRouterIsClosed
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, cluster: shop, service: api }
            exp_annotations: { summary: "A router of shop/api answers 503." }

  - input_series:
      - series: cloudmap_sd_service_problems{cluster="shop", service="api"}
        values: 2x20
      - series: cloudmap_sd_service_problems{cluster="shop", service="brief"}
        values: _x15 1x5
    alert_rule_test:
      - alertname: CloudmapSdServiceHasProblems
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: shop, service: api }
            exp_annotations: { summary: "Something of shop/api is left out: see /status." }

  - input_series:
      - series: cloudmap_sd_source_up{account="lab", region="eu-west-1"}
        values: 0x10
      - series: cloudmap_sd_source_up{account="shop", region="eu-west-1"}
        values: 1x10
    alert_rule_test:
      - alertname: CloudmapSdSourceIsDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, account: lab, region: eu-west-1 }
            exp_annotations: { summary: "The source in lab/eu-west-1 is not served." }

  - input_series:
      - series: cloudmap_sd_catalog_instances{instance="full"}
        values: 1500x20
      - series: cloudmap_sd_catalog_capacity{instance="full"}
        values: 2000x20
      - series: cloudmap_sd_catalog_instances{instance="roomy"}
        values: 1300x20
      - series: cloudmap_sd_catalog_capacity{instance="roomy"}
        values: 2000x20
    alert_rule_test:
      - alertname: CloudmapSdCatalogIsFilling
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: full }
            exp_annotations: { summary: "The catalog of full is over 70% full." }

  - input_series:
      - series: cloudmap_sd_problems{instance="stale", reason="stale_read"}
        values: 1x10
      - series: cloudmap_sd_problems{instance="blip", reason="stale_read"}
        values: 0x4 1 0x4
      - series: cloudmap_sd_problems{instance="fresh", reason="unknown_label"}
        values: 1x10
    alert_rule_test:
      - alertname: CloudmapSdAnswersAreStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: stale, reason: stale_read }
            exp_annotations: { summary: "stale cannot read a catalog, and answers from an old read." }
