# Prometheus rules for corelog. Scrape all nodes of one cluster as one job.
# The thresholds for latency, lag and space are starting points.
groups:
  - name: corelog
    rules:
      - alert: CorelogDown
        expr: up == 0 and on (job, instance) max_over_time(corelog_controller[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer; read its log."

      # Without a controller nobody notices that a leader has gone, so the partitions' gauges stay 0.
      - alert: CorelogNoController
        expr: min by (job) (corelog_controller_missing) == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} reaches a controller; start the voters that are down."

      - alert: CorelogNodeIsolated
        expr: corelog_controller_missing == 1 and on (job) corelog_controller_missing == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not reach the controller, which other nodes do; read its log."

      - alert: CorelogNodeDiverged
        expr: corelog_diverged == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} holds metadata that the cluster lacks; keep its files, and run `corelog cluster recover`."

      - alert: CorelogCommittedRecordsSetAside
        expr: corelog_set_aside_records{committed="true"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has set aside {{ $value }} committed records that the cluster lacks; run `corelog cluster recover`."

      - alert: CorelogRecordsSetAside
        expr: corelog_set_aside_records{committed="false"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has set aside {{ $value }} records that may have been acknowledged; see `corelog cluster recover`."

      - alert: CorelogPartitionsOffline
        expr: max by (job) (corelog_offline_partitions) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader; run `corelog cluster status`."

      - alert: CorelogPartitionsUnderMinimum
        expr: sum by (job) (corelog_under_min_insync_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions refuse acks=all; bring a node back."

      - alert: CorelogPartitionsUnderReplicated
        expr: sum by (job) (corelog_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions lack a copy; run `corelog cluster status`."

      - alert: CorelogDriveFailed
        expr: corelog_drive_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} has failed; replace it."

      - alert: CorelogDriveFull
        expr: corelog_drive_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} refuses appends; free some space."

      - alert: CorelogDriveFilling
        expr: >-
          corelog_drive_free_bytes / (corelog_drive_free_bytes + corelog_drive_used_bytes) < 0.1
          or predict_linear(corelog_drive_free_bytes[1h], 4 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} will soon be full; shorten retention."

      - alert: CorelogDriveSlow
        expr: histogram_quantile(0.99, rate(corelog_drive_write_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes to drive {{ $labels.drive }} of {{ $labels.instance }} take {{ $value | humanizeDuration }}."

      - alert: CorelogDataDamaged
        expr: sum by (job, instance) (corelog_damaged_segments) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damaged segments, which its log names."

      - alert: CorelogCheckpointsBehind
        expr: avg_over_time(corelog_drive_checkpoint_lag_ratio[5m]) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Checkpoints hold up appends to drive {{ $labels.drive }} of {{ $labels.instance }}; raise --memory or corelog.journal.max.bytes."

      - alert: CorelogEventLoopStalls
        expr: increase(corelog_event_loop_stalls_total[5m]) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} stalls; look for a CPU quota, or another program on it."

      - alert: CorelogMailboxDeep
        expr: avg_over_time(corelog_mailbox_depth[5m]) > 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} is overloaded; run `corelog placement rebalance`."

      - alert: CorelogRequestsSlow
        expr: histogram_quantile(0.99, rate(corelog_request_stage_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.stage }} stage of requests on {{ $labels.instance }} takes {{ $value | humanizeDuration }}."

      # Records that retention has deleted do not count. A node of 0.1.0 reports no start offset.
      - record: group_topic:corelog:lag
        expr: >-
          sum by (job, group, topic) (clamp_min(
            max by (job, topic, partition) (corelog_partition_end_offset)
            - on (job, topic, partition) group_right
            max by (job, group, topic, partition) (corelog_group_committed_offset), 0)
          - on (job, group, topic, partition) clamp_min(
            max by (job, topic, partition) (corelog_partition_start_offset or 0 * corelog_partition_end_offset)
            - on (job, topic, partition) group_right
            max by (job, group, topic, partition) (corelog_group_committed_offset), 0))

      - alert: CorelogRequestsFailing
        expr: >-
          sum by (job, api, error) (rate(corelog_request_errors_total{error=~"UnknownServerError|KafkaStorageError|CorruptMessage|NotEnoughReplicas.*|RequestTimedOut"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.api }} requests keep failing with {{ $labels.error }}; read the brokers' logs."

      - alert: CorelogConsumerFallingBehind
        expr: group_topic:corelog:lag > 10000 and deriv(group_topic:corelog:lag[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} records behind in {{ $labels.topic }}, and losing ground."

      - alert: CorelogLagIncomplete
        expr: corelog_offsets_partial == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} leaves some groups' lag out; use `corelog group describe` for them."

      - alert: CorelogQueueLosingRecords
        expr: >-
          sum by (job, group, topic) (increase(corelog_queue_dropped_records_total[10m])
            + increase(corelog_queue_removed_records_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has dropped or missed records of {{ $labels.topic }}; the broker's log says why."

      - alert: CorelogDeadLettersStuck
        expr: sum by (job, group, topic) (corelog_queue_dying_records > 0 unless rate(corelog_queue_dead_letters_total[5m]) > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} cannot write its dead letters; the broker's log says why."

      - alert: CorelogQueueUnattended
        expr: sum by (job, group, topic) (corelog_queue_ready_records > 0 unless corelog_queue_in_flight_records > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} takes none of its ready records in {{ $labels.topic }}; start its consumers."

      - alert: CorelogTierBehind
        expr: corelog_tier_lag_seconds > 2 * corelog_tier_upload_interval_seconds + 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The object store of {{ $labels.instance }} is behind, and the drives may fill; the brokers' logs say why."
