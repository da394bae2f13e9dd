groups:
  - name: gradsync
    rules:
      # Five mean steps, but at least 5 minutes. Until a step has ended its length is unknown, and
      # the limit is 30 minutes.
      - alert: GradsyncJobStalled
        expr: |
          (
            time() - gradsync_progress_timestamp_seconds
            and on (job, instance) gradsync_job_state{state="running"} == 1
          )
          > on (job, instance)
          (
            clamp_min(
              5 * max by (job, instance) (
                gradsync_step_duration_seconds_sum / (gradsync_step_duration_seconds_count > 0)
                and gradsync_launch_active == 1
              ),
              5 * 60
            )
            or 30 * 60 * group by (job, instance) (gradsync_job_state)
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            The job at {{ $labels.instance }} has made no progress for
            {{ $value | humanizeDuration }}.

      # The share of its steps that each rank of a running configuration spends waiting.
      - record: rank:gradsync_wait:ratio_rate10m
        expr: |
          rate(gradsync_wait_seconds_total[10m])
          / (rate(gradsync_wait_seconds_total[10m]) + rate(gradsync_compute_seconds_total[10m]) > 0)
          and ignoring (rank) gradsync_launch_active == 1

      # Everyone waits for a straggler, and it waits for nobody. A slow link holds up all alike.
      # Of n ranks, one that is d below the mean of all is d n / (n - 1) below that of the others.
      # Ranks that serve their own metrics differ in `instance`, so the groups leave it out.
      - alert: GradsyncStraggler
        expr: |
          (
            avg by (job, mode, workers, servers, algorithm, overlap, link, model, source)
              (rank:gradsync_wait:ratio_rate10m)
            - on (job, mode, workers, servers, algorithm, overlap, link, model, source) group_right ()
              rank:gradsync_wait:ratio_rate10m
          )
          / on (job, mode, workers, servers, algorithm, overlap, link, model, source) group_left ()
          (
            1 - 1 / (
              count by (job, mode, workers, servers, algorithm, overlap, link, model, source)
                (rank:gradsync_wait:ratio_rate10m) > 1
            )
          )
          > 0.2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Rank {{ $labels.rank }} at {{ $labels.instance }} is slow: the others spend
            {{ $value | humanizePercentage }} of each step waiting for it.

      - alert: GradsyncLowEfficiency
        expr: |
          gradsync_scaling_efficiency_ratio < 0.5
          and gradsync_launch_active == 1
          unless gradsync_distorted == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.model }} under {{ $labels.mode }} on {{ $labels.workers }} workers scales at
            {{ $value | humanizePercentage }}.
