# Prometheus alert rules for celery-qrot.
groups:
  - name: celery-qrot
    rules:
      - alert: QrotTasksAreLate
        expr: qrot_pool_oldest_wait_seconds > qrot_pool_target_wait_seconds and qrot_pool_stale == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tasks in pool {{ $labels.pool }} wait longer than their target."
      - alert: QrotPoolAtItsLimit
        expr: qrot_pool_held_back == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} is held back by a limit: {{ $labels.limit }}."
      - alert: QrotTasksAreStranded
        expr: qrot_pool_stranded_tasks > 0 and qrot_pool_stale == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Tasks in pool {{ $labels.pool }} have no worker."
      - alert: QrotTicksHaveStopped
        expr: qrot_pool_stale == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has no recent tick. Check beat and the database."
      - alert: QrotTicksAreFailing
        expr: qrot_pool_last_tick_success == 0 and qrot_pool_stale == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Ticks for pool {{ $labels.pool }} fail. Run the doctor."
      - alert: QrotPoolsCannotBeRead
        expr: absent(qrot_database_up == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The pools' metrics are not being served. Check the site and its database."
      - alert: QrotTasksAreBeingLost
        # The second half catches a loss that comes before its series was first scraped.
        expr: |
          sum by (task) (increase(qrot_tasks_finished_total{outcome="lost"}[10m])) > 0
          or sum by (task) (
            qrot_tasks_finished_total{outcome="lost"}
            unless qrot_tasks_finished_total{outcome="lost"} offset 10m
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Processes running {{ $labels.task }} are dying, perhaps for lack of memory."
