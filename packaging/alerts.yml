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
          increase(seen_rollbacks_total[1h]) > 0 or increase(seen_queue_rollbacks_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The store of {{ $labels.instance }} went back, so some work may be lost or done twice."
      - alert: SeenOffersLost
        expr: >-
          increase(seen_offers_lost_total[1h]) > 0
        labels:
          severity: critical
        annotations:
          summary: "A rollback lost offers that {{ $labels.instance }} could not make again."
      - alert: SeenQueueFull
        expr: >-
          increase(seen_queue_refused_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The queue of {{ $labels.filter }} is full, and refuses offers."
      - alert: SeenQueueUndrained
        expr: >-
          seen_queue_idle_seconds > 60
          and ignoring (state) seen_queue_entries{state="waiting"} > 0
          and ignoring (state) seen_queue_entries{state="running"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "No worker takes the entries that wait in {{ $labels.filter }}."
      # A hottest queue is meant to let its coldest entries wait, and to drop them. That is a fault
      # only if no work gets done.
      - alert: SeenQueueOnlyDrops
        expr: >-
          increase(seen_queue_dropped_total[10m]) > 0 and increase(seen_queue_done_total[1h]) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.filter }} drops entries, and none has been done for an hour."
      - alert: SeenQueueStuck
        expr: >-
          seen_queue_oldest_wait_seconds > 900 unless seen_queue_hottest == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "An entry of {{ $labels.filter }} has been due for over 15 minutes: check its workers."
