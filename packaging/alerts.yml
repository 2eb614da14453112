# Rules for Prometheus. They expect the scrape job to be named seen.
groups:
  - name: seen
    rules:
      - alert: SeenStoreDown
        expr: >-
          seen_store_up == 0 or up{job="seen"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} or its store does not answer."
      - alert: SeenFilterUnreadable
        expr: >-
          seen_filter_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.filter }} is lost or damaged: run seen doctor."
      - alert: SeenFilterFullSoon
        expr: >-
          seen_filter_room_items <= seen_filter_items / 10
          or seen_filter_room_items < deriv(seen_filter_items[6h]) * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.filter }} is nine tenths full, or will be full within a day."
      - alert: SeenRollback
        expr: >-
          increase(seen_rollbacks_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The store of {{ $labels.instance }} went back, so some items may be new twice."
      - alert: SeenQueueStuck
        expr: >-
          seen_queue_oldest_wait_seconds > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "An entry of {{ $labels.filter }} has been due for over 15 minutes: check its workers."
