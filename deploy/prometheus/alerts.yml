# Alerts on cloudmap-sd and its consumers. docs/operate/alarms.md says what to do about each.
groups:
  - name: cloudmap-sd
    rules:
      - alert: CloudmapSdPrometheusPollsFail
        expr: rate(prometheus_sd_http_failures_total[5m]) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot poll for targets, and keeps its old ones."

      - alert: CloudmapSdVmagentPollsFail
        expr: rate(promscrape_discovery_http_errors_total[5m]) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot poll for targets, and keeps its old ones."

      # Traefik counts no failed polls. This takes every Traefik to poll the scraped stack, unfiltered.
      - alert: CloudmapSdTraefikIsStale
        expr: >-
          time() - traefik_config_last_reload_success > 900
          and on () changes(cloudmap_sd_routers[10m]) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has loaded nothing since the routers changed."

      - alert: CloudmapSdNotAnswering
        expr: up{job="cloudmap-sd"} == 0 or cloudmap_sd_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses polls."

      - alert: CloudmapSdAnswersAreStale
        expr: cloudmap_sd_problems{reason="stale_read"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read a catalog, and answers from an old read."

      # Raise 1800 if SweepMinutes is over 10.
      - alert: CloudmapSdSweepIsOld
        expr: >-
          time() - cloudmap_sd_last_sweep_timestamp_seconds > 1800
          or time() - cloudmap_sd_source_last_sweep_timestamp_seconds > 1800
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No sweep has finished for half an hour in {{ or $labels.catalog $labels.instance }}."

      - alert: CloudmapSdRouterIsClosed
        expr: cloudmap_sd_service_closed_routers > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A router of {{ $labels.cluster }}/{{ $labels.service }} answers 503."

      - alert: CloudmapSdServiceHasProblems
        expr: cloudmap_sd_service_problems > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Something of {{ $labels.cluster }}/{{ $labels.service }} is left out: see /status."

      - alert: CloudmapSdSourceIsDown
        expr: cloudmap_sd_source_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The source in {{ $labels.account }}/{{ $labels.region }} is not served."

      - alert: CloudmapSdCatalogIsFilling
        expr: cloudmap_sd_catalog_instances / cloudmap_sd_catalog_capacity > 0.7
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The catalog of {{ $labels.instance }} is over 70% full."
