# Prometheus alert rules. They expect a scrape job named "tinylog" with each node as a target.
groups:
  - name: tinylog
    rules:
      - alert: TinylogNodeDown
        expr: up{job="tinylog"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Start it again."

      - alert: TinylogNodeNotReady
        expr: tinylog_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not joined its cluster. See `tinylog status`."

      - alert: TinylogDiskStuck
        expr: tinylog_disk_sync_wait_seconds > 2
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} does not finish its syncs. Check the disk."

      - alert: TinylogDiskSlow
        expr: tinylog_disk_slow == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is far slower than its peers'. Check it."

      - alert: TinylogNodeUnsteady
        expr: tinylog_node_unsteady == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing touch. Check its network and its CPU."

      - alert: TinylogNoController
        expr: tinylog_raft_has_leader == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach a majority, so no leader can be replaced."

      - alert: TinylogPartitionsWithoutLeader
        expr: max by (job) (tinylog_leaderless_partitions) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions cannot be read or written. See `tinylog status`."

      - alert: TinylogWritesRefused
        expr: count by (job, topic) (tinylog_partition_isr < tinylog_partition_min_isr)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.topic }} have too few replicas in sync."

      - alert: TinylogUnderReplicated
        expr: count by (job, topic) (tinylog_partition_isr < tinylog_partition_replicas)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.topic }} have a replica out of sync."

      - alert: TinylogPossibleLoss
        # increase() misses an election that happens before a node's first scrape, so the rule also
        # watches the number of unclean partitions.
        expr: >-
          sum by (job) (increase(tinylog_elections_total{kind="unclean"}[1h])) > 0
          or max by (job) (delta(tinylog_unclean_partitions[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A leader was elected that may lack records. See `tinylog topic describe`."

      - alert: TinylogReplicaDamaged
        expr: tinylog_damaged_replicas + tinylog_failed_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} broken replicas. Check its disk."

      - alert: TinylogDiskAlmostFull
        expr: tinylog_disk_free_bytes / tinylog_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has under 10% of its disk free. Set a retention."

      - alert: TinylogIsrFlapping
        expr: >-
          increase(tinylog_isr_changes_total{change="shrink"}[15m])
          > on (job, instance) 5 * count by (job, instance) (tinylog_partition_isr)
        labels: {severity: warning}
        annotations:
          summary: "Followers of {{ $labels.instance }} keep falling out of sync."

      - alert: TinylogSlowCommits
        expr: histogram_quantile(0.99, rate(tinylog_commit_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of commits on {{ $labels.instance }} take over half a second."

      - alert: TinylogOverloaded
        expr: histogram_quantile(0.99, rate(tinylog_event_loop_delay_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of CPU, and may be taken for dead."

      - alert: TinylogGroupFallingBehind
        expr: >-
          sum by (job, group) (tinylog_group_lag_records) > 10000
          and sum by (job, group) (delta(tinylog_group_lag_records[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} records behind, and losing ground."
