# Tests of packaging/alerts.yml, which scripts/check-alerts runs. A series has a value a minute.
# Each alert is checked just before it is due and when it fires, beside series that must not fire it.
rule_files: [../packaging/alerts.yml]
evaluation_interval: 30s
tests:
  - name: a node stops answering, and so does a target that is not corelog
    interval: 1m
    input_series:
      - {series: 'up{job="c", instance="a"}', values: 1 1 0x5}
      - {series: 'corelog_controller{job="c", instance="a"}', values: 0 0 stale}
      - {series: 'up{job="c", instance="b"}', values: 1x7}
      - {series: 'corelog_controller{job="c", instance="b"}', values: 1x7}
      - {series: 'up{job="other", instance="x"}', values: 0x7}
    alert_rule_test:
      - {eval_time: 2m30s, alertname: CorelogDown}
      - eval_time: 3m
        alertname: CorelogDown
        exp_alerts:
          - exp_labels: {job: c, instance: a, severity: critical}
            exp_annotations:
              summary: a does not answer; read its log.

  - name: the quorum is lost, beside a lone broker and a healthy cluster
    interval: 1m
    input_series:
      - {series: 'corelog_controller_missing{job="c", instance="a"}', values: 0 0 1x5}
      - {series: 'corelog_controller_missing{job="c", instance="b"}', values: 0 0 stale}
      - {series: 'corelog_offline_partitions{job="c", instance="a"}', values: 0x7}
      - {series: 'corelog_controller_missing{job="lone", instance="x"}', values: 0x7}
      - {series: 'corelog_controller_missing{job="healthy", instance="y"}', values: 0x7}
    alert_rule_test:
      - {eval_time: 2m, alertname: CorelogNoController}
      - eval_time: 2m30s
        alertname: CorelogNoController
        exp_alerts:
          - exp_labels: {job: c, severity: critical}
            exp_annotations:
              summary: No node of c reaches a controller; start the voters that are down.
      - {eval_time: 6m, alertname: CorelogNodeIsolated}

  - name: one node is cut off
    interval: 1m
    input_series:
      - {series: 'corelog_controller_missing{job="c", instance="a"}', values: 0 1x5}
      - {series: 'corelog_controller_missing{job="c", instance="b"}', values: 0x6}
    alert_rule_test:
      - {eval_time: 2m30s, alertname: CorelogNodeIsolated}
      - eval_time: 3m
        alertname: CorelogNodeIsolated
        exp_alerts:
          - exp_labels: {job: c, instance: a, severity: warning}
            exp_annotations:
              summary: a does not reach the controller, which other nodes do; read its log.
      - {eval_time: 5m, alertname: CorelogNoController}

  - name: a node has diverged
    interval: 1m
    input_series:
      - {series: 'corelog_diverged{job="c", instance="a"}', values: 0 1}
      - {series: 'corelog_diverged{job="c", instance="b"}', values: 0 0}
    alert_rule_test:
      - {eval_time: 30s, alertname: CorelogNodeDiverged}
      - eval_time: 1m
        alertname: CorelogNodeDiverged
        exp_alerts:
          - exp_labels: {job: c, instance: a, severity: critical}
            exp_annotations:
              summary: a holds metadata that the cluster lacks; keep its files, and run `corelog cluster recover`.

  - name: records are set aside
    interval: 1m
    input_series:
      - {series: 'corelog_set_aside_records{job="c", instance="a", committed="true"}', values: 0 7}
      - {series: 'corelog_set_aside_records{job="c", instance="a", committed="false"}', values: 0 0}
      - {series: 'corelog_set_aside_records{job="c", instance="b", committed="true"}', values: 0 0}
      - {series: 'corelog_set_aside_records{job="c", instance="b", committed="false"}', values: 0 3}
    alert_rule_test:
      - {eval_time: 30s, alertname: CorelogCommittedRecordsSetAside}
      - {eval_time: 30s, alertname: CorelogRecordsSetAside}
      - eval_time: 1m
        alertname: CorelogCommittedRecordsSetAside
        exp_alerts:
          - exp_labels: {job: c, instance: a, committed: "true", severity: critical}
            exp_annotations:
              summary: a has set aside 7 committed records that the cluster lacks; run `corelog cluster recover`.
      - eval_time: 1m
        alertname: CorelogRecordsSetAside
        exp_alerts:
          - exp_labels: {job: c, instance: b, committed: "false", severity: warning}
            exp_annotations:
              summary: b has set aside 3 records that may have been acknowledged; see `corelog cluster recover`.

  - name: every node counts the same offline partitions
    interval: 1m
    input_series:
      - {series: 'corelog_offline_partitions{job="c", instance="a"}', values: 0 2x3}
      - {series: 'corelog_offline_partitions{job="c", instance="b"}', values: 0 2x3}
    alert_rule_test:
      - {eval_time: 1m, alertname: CorelogPartitionsOffline}
      - eval_time: 1m30s
        alertname: CorelogPartitionsOffline
        exp_alerts:
          - exp_labels: {job: c, severity: critical}
            exp_annotations:
              summary: 2 partitions have no leader; run `corelog cluster status`.

  - name: each leader counts its own partitions that lack copies
    interval: 1m
    input_series:
      - {series: 'corelog_under_min_insync_partitions{job="c", instance="a"}', values: 0 1x12}
      - {series: 'corelog_under_min_insync_partitions{job="c", instance="b"}', values: 0 2x12}
      - {series: 'corelog_under_replicated_partitions{job="c", instance="a"}', values: 0 4x12}
      - {series: 'corelog_under_replicated_partitions{job="c", instance="b"}', values: 0 5x12}
    alert_rule_test:
      - {eval_time: 1m30s, alertname: CorelogPartitionsUnderMinimum}
      - eval_time: 2m
        alertname: CorelogPartitionsUnderMinimum
        exp_alerts:
          - exp_labels: {job: c, severity: critical}
            exp_annotations:
              summary: 3 partitions refuse acks=all; bring a node back.
      - {eval_time: 10m30s, alertname: CorelogPartitionsUnderReplicated}
      - eval_time: 11m
        alertname: CorelogPartitionsUnderReplicated
        exp_alerts:
          - exp_labels: {job: c, severity: warning}
            exp_annotations:
              summary: 9 partitions lack a copy; run `corelog cluster status`.

  - name: one drive fails, and another is full
    interval: 1m
    input_series:
      - {series: 'corelog_drive_failed{job="c", instance="a", drive="0"}', values: 0 1x3}
      - {series: 'corelog_drive_failed{job="c", instance="a", drive="1"}', values: 0x4}
      - {series: 'corelog_drive_full{job="c", instance="a", drive="0"}', values: 0x4}
      - {series: 'corelog_drive_full{job="c", instance="a", drive="1"}', values: 0 1x3}
    alert_rule_test:
      - {eval_time: 30s, alertname: CorelogDriveFailed}
      - eval_time: 1m
        alertname: CorelogDriveFailed
        exp_alerts:
          - exp_labels: {job: c, instance: a, drive: "0", severity: critical}
            exp_annotations:
              summary: Drive 0 of a has failed; replace it.
      - {eval_time: 1m30s, alertname: CorelogDriveFull}
      - eval_time: 2m
        alertname: CorelogDriveFull
        exp_alerts:
          - exp_labels: {job: c, instance: a, drive: "1", severity: critical}
            exp_annotations:
              summary: Drive 1 of a refuses appends; free some space.

  - name: one drive is nearly full, one fills fast and one slowly
    interval: 1m
    input_series:
      - {series: 'corelog_drive_free_bytes{job="c", instance="a", drive="0"}', values: 500x20}
      - {series: 'corelog_drive_used_bytes{job="c", instance="a", drive="0"}', values: 9500x20}
      - {series: 'corelog_drive_free_bytes{job="c", instance="a", drive="1"}', values: 9000-100x20}
      - {series: 'corelog_drive_used_bytes{job="c", instance="a", drive="1"}', values: 1000+100x20}
      - {series: 'corelog_drive_free_bytes{job="c", instance="a", drive="2"}', values: 9000-1x20}
      - {series: 'corelog_drive_used_bytes{job="c", instance="a", drive="2"}', values: 1000+1x20}
    alert_rule_test:
      - {eval_time: 14m30s, alertname: CorelogDriveFilling}
      - eval_time: 16m
        alertname: CorelogDriveFilling
        exp_alerts:
          - exp_labels: {job: c, instance: a, drive: "0", severity: warning}
            exp_annotations:
              summary: Drive 0 of a will soon be full; shorten retention.
          - exp_labels: {job: c, instance: a, drive: "1", severity: warning}
            exp_annotations:
              summary: Drive 1 of a will soon be full; shorten retention.

  - name: one drive is slow
    interval: 1m
    input_series:
      - {series: 'corelog_drive_write_seconds_bucket{job="c", instance="a", drive="0", le="0.1"}', values: 0x15}
      - {series: 'corelog_drive_write_seconds_bucket{job="c", instance="a", drive="0", le="0.2"}', values: 0+60x15}
      - {series: 'corelog_drive_write_seconds_bucket{job="c", instance="a", drive="0", le="+Inf"}', values: 0+60x15}
      - {series: 'corelog_drive_write_seconds_bucket{job="c", instance="a", drive="1", le="0.1"}', values: 0+60x15}
      - {series: 'corelog_drive_write_seconds_bucket{job="c", instance="a", drive="1", le="0.2"}', values: 0+60x15}
      - {series: 'corelog_drive_write_seconds_bucket{job="c", instance="a", drive="1", le="+Inf"}', values: 0+60x15}
    alert_rule_test:
      - {eval_time: 10m30s, alertname: CorelogDriveSlow}
      - eval_time: 11m
        alertname: CorelogDriveSlow
        exp_alerts:
          - exp_labels: {job: c, instance: a, drive: "0", severity: warning}
            exp_annotations:
              summary: Writes to drive 0 of a take 199ms.

  - name: two shards of a node have damaged segments
    interval: 1m
    input_series:
      - {series: 'corelog_damaged_segments{job="c", instance="a", shard="0"}', values: 0 1x6}
      - {series: 'corelog_damaged_segments{job="c", instance="a", shard="1"}', values: 0 1x6}
      - {series: 'corelog_damaged_segments{job="c", instance="b", shard="0"}', values: 0x7}
    alert_rule_test:
      - {eval_time: 5m30s, alertname: CorelogDataDamaged}
      - eval_time: 6m
        alertname: CorelogDataDamaged
        exp_alerts:
          - exp_labels: {job: c, instance: a, severity: critical}
            exp_annotations:
              summary: a has damaged segments, which its log names.

  - name: checkpoints are behind on one drive, and normally late on another
    interval: 1m
    input_series:
      - {series: 'corelog_drive_checkpoint_lag_ratio{job="c", instance="a", drive="0"}', values: 1x6}
      - {series: 'corelog_drive_checkpoint_lag_ratio{job="c", instance="a", drive="1"}', values: 0.75x6}
    alert_rule_test:
      - {eval_time: 4m30s, alertname: CorelogCheckpointsBehind}
      - eval_time: 5m
        alertname: CorelogCheckpointsBehind
        exp_alerts:
          - exp_labels: {job: c, instance: a, drive: "0", severity: warning}
            exp_annotations:
              summary: Checkpoints hold up appends to drive 0 of a; raise --memory or corelog.journal.max.bytes.

  - name: one core stalls, and another is overloaded
    interval: 1m
    input_series:
      - {series: 'corelog_event_loop_stalls_total{job="c", instance="a", core="0"}', values: 0+60x8}
      - {series: 'corelog_event_loop_stalls_total{job="c", instance="a", core="1"}', values: 0+1x8}
      - {series: 'corelog_mailbox_depth{job="c", instance="a", core="0"}', values: 100x8}
      - {series: 'corelog_mailbox_depth{job="c", instance="a", core="1"}', values: 2000x8}
    alert_rule_test:
      - {eval_time: 5m30s, alertname: CorelogEventLoopStalls}
      - eval_time: 6m
        alertname: CorelogEventLoopStalls
        exp_alerts:
          - exp_labels: {job: c, instance: a, core: "0", severity: warning}
            exp_annotations:
              summary: Core 0 of a stalls; look for a CPU quota, or another program on it.
      - {eval_time: 4m30s, alertname: CorelogMailboxDeep}
      - eval_time: 5m
        alertname: CorelogMailboxDeep
        exp_alerts:
          - exp_labels: {job: c, instance: a, core: "1", severity: warning}
            exp_annotations:
              summary: Core 1 of a is overloaded; run `corelog placement rebalance`.

  - name: one stage of requests is slow
    interval: 1m
    input_series:
      - {series: 'corelog_request_stage_seconds_bucket{job="c", instance="a", stage="commit", le="0.5"}', values: 0x15}
      - {series: 'corelog_request_stage_seconds_bucket{job="c", instance="a", stage="commit", le="1"}', values: 0+60x15}
      - {series: 'corelog_request_stage_seconds_bucket{job="c", instance="a", stage="commit", le="+Inf"}', values: 0+60x15}
      - {series: 'corelog_request_stage_seconds_bucket{job="c", instance="a", stage="read", le="0.5"}', values: 0+60x15}
      - {series: 'corelog_request_stage_seconds_bucket{job="c", instance="a", stage="read", le="1"}', values: 0+60x15}
      - {series: 'corelog_request_stage_seconds_bucket{job="c", instance="a", stage="read", le="+Inf"}', values: 0+60x15}
    alert_rule_test:
      - {eval_time: 10m30s, alertname: CorelogRequestsSlow}
      - eval_time: 11m
        alertname: CorelogRequestsSlow
        exp_alerts:
          - exp_labels: {job: c, instance: a, stage: commit, severity: warning}
            exp_annotations:
              summary: The commit stage of requests on a takes 995ms.

  - name: one group loses ground, one catches up, and one is ahead of an old scrape
    interval: 1m
    input_series:
      - {series: 'corelog_partition_end_offset{job="c", instance="a", topic="t", partition="0"}', values: 50000+1000x20}
      - {series: 'corelog_group_committed_offset{job="c", instance="b", group="stuck", topic="t", partition="0"}', values: 0x20}
      - {series: 'corelog_group_committed_offset{job="c", instance="b", group="gaining", topic="t", partition="0"}', values: 0+2000x20}
      - {series: 'corelog_group_committed_offset{job="c", instance="b", group="ahead", topic="t", partition="0"}', values: 50010+1000x20}
    alert_rule_test:
      - {eval_time: 15m30s, alertname: CorelogConsumerFallingBehind}
      - eval_time: 16m
        alertname: CorelogConsumerFallingBehind
        exp_alerts:
          - exp_labels: {job: c, group: stuck, topic: t, severity: warning}
            exp_annotations:
              summary: Group stuck is 66000 records behind in t, and losing ground.
    promql_expr_test:
      - expr: group_topic:corelog:lag
        eval_time: 10m
        exp_samples:
          - {labels: 'group_topic:corelog:lag{job="c", group="stuck", topic="t"}', value: 60000}
          - {labels: 'group_topic:corelog:lag{job="c", group="gaining", topic="t"}', value: 40000}
          - {labels: 'group_topic:corelog:lag{job="c", group="ahead", topic="t"}', value: 0}

  - name: records that were deleted unread are no lag
    interval: 1m
    input_series:
      - {series: 'corelog_partition_start_offset{job="c", instance="a", topic="t", partition="0"}', values: 35x2}
      - {series: 'corelog_partition_end_offset{job="c", instance="a", topic="t", partition="0"}', values: 40x2}
      - {series: 'corelog_group_committed_offset{job="c", instance="b", group="late", topic="t", partition="0"}', values: 0x2}
      - {series: 'corelog_group_committed_offset{job="c", instance="b", group="near", topic="t", partition="0"}', values: 38x2}
    promql_expr_test:
      - expr: group_topic:corelog:lag
        eval_time: 1m
        exp_samples:
          - {labels: 'group_topic:corelog:lag{job="c", group="late", topic="t"}', value: 5}
          - {labels: 'group_topic:corelog:lag{job="c", group="near", topic="t"}', value: 2}

  - name: writes keep failing, and clients keep asking for a topic that is missing
    interval: 1m
    input_series:
      - {series: 'corelog_request_errors_total{job="c", instance="a", api="Produce", code="56", error="KafkaStorageError"}', values: 0+60x15}
      - {series: 'corelog_request_errors_total{job="c", instance="a", api="Metadata", code="3", error="UnknownTopicOrPartition"}', values: 0+60x15}
    alert_rule_test:
      - {eval_time: 9m, alertname: CorelogRequestsFailing}
      - eval_time: 14m
        alertname: CorelogRequestsFailing
        exp_alerts:
          - exp_labels: {job: c, api: Produce, error: KafkaStorageError, severity: warning}
            exp_annotations:
              summary: Produce requests keep failing with KafkaStorageError; read the brokers' logs.

  - name: scrapes keep leaving offsets out
    interval: 1m
    input_series:
      - {series: 'corelog_offsets_partial{job="c", instance="a"}', values: 1x31}
      - {series: 'corelog_offsets_partial{job="c", instance="b"}', values: 1x10 0 1x20}
    alert_rule_test:
      - {eval_time: 29m30s, alertname: CorelogLagIncomplete}
      - eval_time: 30m
        alertname: CorelogLagIncomplete
        exp_alerts:
          - exp_labels: {job: c, instance: a, severity: info}
            exp_annotations:
              summary: a leaves some groups' lag out; use `corelog group describe` for them.

  - name: one queue loses records, holds its dead letters and has no consumer, beside a busy one
    interval: 1m
    input_series:
      - {series: 'corelog_queue_dropped_records_total{job="c", group="sick", topic="t", partition="0"}', values: 0 0 0 4x20}
      - {series: 'corelog_queue_dropped_records_total{job="c", group="busy", topic="t", partition="0"}', values: 7x23}
      - {series: 'corelog_queue_removed_records_total{job="c", group="sick", topic="t", partition="0"}', values: 0x23}
      - {series: 'corelog_queue_removed_records_total{job="c", group="busy", topic="t", partition="0"}', values: 0x23}
      - {series: 'corelog_queue_dying_records{job="c", group="sick", topic="t", partition="0"}', values: 2x23}
      - {series: 'corelog_queue_dying_records{job="c", group="busy", topic="t", partition="0"}', values: 2x23}
      - {series: 'corelog_queue_dead_letters_total{job="c", group="sick", topic="t", partition="0"}', values: 0x23}
      - {series: 'corelog_queue_dead_letters_total{job="c", group="busy", topic="t", partition="0"}', values: 0+5x23}
      - {series: 'corelog_queue_ready_records{job="c", group="sick", topic="t", partition="0"}', values: 9x23}
      - {series: 'corelog_queue_ready_records{job="c", group="busy", topic="t", partition="0"}', values: 9x23}
      - {series: 'corelog_queue_in_flight_records{job="c", group="sick", topic="t", partition="0"}', values: 0x23}
      - {series: 'corelog_queue_in_flight_records{job="c", group="busy", topic="t", partition="0"}', values: 3x23}
    alert_rule_test:
      - {eval_time: 2m30s, alertname: CorelogQueueLosingRecords}
      - eval_time: 3m
        alertname: CorelogQueueLosingRecords
        exp_alerts:
          - exp_labels: {job: c, group: sick, topic: t, severity: warning}
            exp_annotations:
              summary: Group sick has dropped or missed records of t; the broker's log says why.
      - {eval_time: 4m30s, alertname: CorelogDeadLettersStuck}
      - eval_time: 5m
        alertname: CorelogDeadLettersStuck
        exp_alerts:
          - exp_labels: {job: c, group: sick, topic: t, severity: warning}
            exp_annotations:
              summary: Group sick cannot write its dead letters; the broker's log says why.
      - {eval_time: 14m30s, alertname: CorelogQueueUnattended}
      - eval_time: 15m
        alertname: CorelogQueueUnattended
        exp_alerts:
          - exp_labels: {job: c, group: sick, topic: t, severity: warning}
            exp_annotations:
              summary: Group sick takes none of its ready records in t; start its consumers.

  - name: an object store falls behind
    interval: 1m
    input_series:
      - {series: 'corelog_tier_lag_seconds{job="c", instance="sick"}', values: 0+60x15}
      - {series: 'corelog_tier_lag_seconds{job="c", instance="well"}', values: 310x15}
      - {series: 'corelog_tier_upload_interval_seconds{job="c", instance="sick"}', values: 300x15}
      - {series: 'corelog_tier_upload_interval_seconds{job="c", instance="well"}', values: 300x15}
    alert_rule_test:
      - {eval_time: 12m, alertname: CorelogTierBehind}
      - eval_time: 13m
        alertname: CorelogTierBehind
        exp_alerts:
          - exp_labels: {job: c, instance: sick, severity: warning}
            exp_annotations:
              summary: The object store of sick is behind, and the drives may fill; the brokers' logs say why.
