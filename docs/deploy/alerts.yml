# Prometheus alert rules for celery-qrot.
groups:
  - name: celery-qrot
    rules:
      - alert: QrotTasksAreLate
        expr: qrot_pool_oldest_wait_seconds > qrot_pool_target_wait_seconds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tasks in pool {{ $labels.pool }} wait longer than their target."
      - alert: QrotPoolAtItsLimit
        expr: qrot_pool_at_limit == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} wants more slots than it may have."
      - alert: QrotTicksHaveStopped
        expr: qrot_pool_stale == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has no recent tick. Check beat and the database."
      - alert: QrotTicksAreFailing
        expr: qrot_pool_last_tick_success == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Ticks for pool {{ $labels.pool }} fail. Run qrot_doctor."
      - alert: QrotTasksAreBeingLost
        expr: sum by (task) (increase(qrot_tasks_finished_total{outcome="lost"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Processes running {{ $labels.task }} are dying, perhaps for lack of memory."
