# promtool test rules alerts_test.yml
#
# Samples are a minute apart, and "a+bxn" is a, then n more that each add b.
rule_files:
  - alerts.yml

tests:
  - name: a job with short steps is stalled after five minutes
    interval: 1m
    input_series:
      - series: gradsync_job_state{instance="a", state="running"}
        values: 1x20
      - series: gradsync_progress_timestamp_seconds{instance="a"}
        values: 0+60x10 600x9
      - series: gradsync_launch_active{instance="a", mode="ps"}
        values: 1x20
      - series: gradsync_step_duration_seconds_sum{instance="a", mode="ps"}
        values: 0+60x10 600x9
      - series: gradsync_step_duration_seconds_count{instance="a", mode="ps"}
        values: 0+60x10 600x9
      # The slow steps of a configuration that has finished do not raise the limit.
      - series: gradsync_launch_active{instance="a", mode="allreduce"}
        values: 0x20
      - series: gradsync_step_duration_seconds_sum{instance="a", mode="allreduce"}
        values: 6000x20
      - series: gradsync_step_duration_seconds_count{instance="a", mode="allreduce"}
        values: 1x20
    alert_rule_test:
      - { alertname: GradsyncJobStalled, eval_time: 15m }
      - alertname: GradsyncJobStalled
        eval_time: 17m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: The job at a has made no progress for 7m 0s. }

  - name: a job with steps of twelve minutes is stalled after five of them
    interval: 1m
    input_series:
      - series: gradsync_job_state{instance="a", state="running"}
        values: 1x90
      - series: gradsync_progress_timestamp_seconds{instance="a"}
        values: 0x11 720x11 1440x66
      - series: gradsync_launch_active{instance="a", mode="ps"}
        values: 1x90
      - series: gradsync_step_duration_seconds_sum{instance="a", mode="ps"}
        values: 0x11 720x11 1440x66
      - series: gradsync_step_duration_seconds_count{instance="a", mode="ps"}
        values: 0x11 1x11 2x66
    alert_rule_test:
      - { alertname: GradsyncJobStalled, eval_time: 11m }
      - { alertname: GradsyncJobStalled, eval_time: 23m }
      - { alertname: GradsyncJobStalled, eval_time: 84m }
      - alertname: GradsyncJobStalled
        eval_time: 86m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: The job at a has made no progress for 1h 2m 0s. }

  - name: a job without a first step is stalled after half an hour, and an idle service never
    interval: 1m
    input_series:
      - series: gradsync_job_state{instance="a", state="running"}
        values: 1x40
      - series: gradsync_progress_timestamp_seconds{instance="a"}
        values: 0x40
      - series: gradsync_job_state{instance="service", state="running"}
        values: 0x40
      - series: gradsync_job_state{instance="service", state="ok"}
        values: 1x40
      - series: gradsync_progress_timestamp_seconds{instance="service"}
        values: 0x40
    alert_rule_test:
      - { alertname: GradsyncJobStalled, eval_time: 30m }
      - alertname: GradsyncJobStalled
        eval_time: 32m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: The job at a has made no progress for 32m 0s. }

  - name: the straggler is the rank that the others wait for, until the launch ends
    interval: 1m
    input_series:
      - series: gradsync_launch_active{instance="a", mode="ps"}
        values: 1x10 0x4
      - series: gradsync_wait_seconds_total{instance="a", mode="ps", rank="0"}
        values: 0+33x15
      - series: gradsync_wait_seconds_total{instance="a", mode="ps", rank="1"}
        values: 0+3x15
      - series: gradsync_wait_seconds_total{instance="a", mode="ps", rank="2"}
        values: 0+33x15
      - series: gradsync_compute_seconds_total{instance="a", mode="ps", rank="0"}
        values: 0+27x15
      - series: gradsync_compute_seconds_total{instance="a", mode="ps", rank="1"}
        values: 0+57x15
      - series: gradsync_compute_seconds_total{instance="a", mode="ps", rank="2"}
        values: 0+27x15
    alert_rule_test:
      - { alertname: GradsyncStraggler, eval_time: 4m }
      - alertname: GradsyncStraggler
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: a, mode: ps, rank: "1", severity: warning }
            exp_annotations:
              summary: "Rank 1 at a is slow: the others spend 50% of each step waiting for it."
      - { alertname: GradsyncStraggler, eval_time: 12m }

  - name: a straggler is found among ranks that serve their own metrics
    interval: 1m
    input_series:
      - series: gradsync_launch_active{instance="a", mode="ps"}
        values: 1x10
      - series: gradsync_wait_seconds_total{instance="a", mode="ps", rank="0"}
        values: 0+15x10
      - series: gradsync_compute_seconds_total{instance="a", mode="ps", rank="0"}
        values: 0+45x10
      - series: gradsync_launch_active{instance="b", mode="ps"}
        values: 1x10
      - series: gradsync_wait_seconds_total{instance="b", mode="ps", rank="1"}
        values: 0x10
      - series: gradsync_compute_seconds_total{instance="b", mode="ps", rank="1"}
        values: 0+60x10
    alert_rule_test:
      - alertname: GradsyncStraggler
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: b, mode: ps, rank: "1", severity: warning }
            exp_annotations:
              summary: "Rank 1 at b is slow: the others spend 25% of each step waiting for it."

  - name: a slow link makes no straggler, and neither does another job's lone worker
    interval: 1m
    input_series:
      - series: gradsync_launch_active{instance="a", workers="2"}
        values: 1x10
      - series: gradsync_wait_seconds_total{instance="a", workers="2", rank="0"}
        values: 0+48x10
      - series: gradsync_wait_seconds_total{instance="a", workers="2", rank="1"}
        values: 0+42x10
      - series: gradsync_compute_seconds_total{instance="a", workers="2", rank="0"}
        values: 0+12x10
      - series: gradsync_compute_seconds_total{instance="a", workers="2", rank="1"}
        values: 0+18x10
      - series: gradsync_launch_active{instance="b", workers="1"}
        values: 1x10
      - series: gradsync_wait_seconds_total{instance="b", workers="1", rank="0"}
        values: 0x10
      - series: gradsync_compute_seconds_total{instance="b", workers="1", rank="0"}
        values: 0+60x10
    alert_rule_test:
      - { alertname: GradsyncStraggler, eval_time: 10m }

  - name: efficiency is low only in a run that goes on and is not distorted
    interval: 1m
    input_series:
      - series: gradsync_scaling_efficiency_ratio{model="vgg16", mode="ps", workers="8"}
        values: 0.4x15
      - series: gradsync_launch_active{model="vgg16", mode="ps", workers="8"}
        values: 1x15
      - series: gradsync_distorted{model="vgg16", mode="ps", workers="8"}
        values: 0x15
      - series: gradsync_scaling_efficiency_ratio{model="efficient"}
        values: 0.9x15
      - series: gradsync_launch_active{model="efficient"}
        values: 1x15
      - series: gradsync_distorted{model="efficient"}
        values: 0x15
      - series: gradsync_scaling_efficiency_ratio{model="distorted"}
        values: 0.4x15
      - series: gradsync_launch_active{model="distorted"}
        values: 1x15
      - series: gradsync_distorted{model="distorted"}
        values: 1x15
      - series: gradsync_scaling_efficiency_ratio{model="finished"}
        values: 0.4x15
      - series: gradsync_launch_active{model="finished"}
        values: 1x4 0x10
      - series: gradsync_distorted{model="finished"}
        values: 0x15
      - series: gradsync_scaling_efficiency_ratio{model="stored"}
        values: 0.4x15
      - series: gradsync_distorted{model="stored"}
        values: 0x15
    alert_rule_test:
      - { alertname: GradsyncLowEfficiency, eval_time: 9m }
      - alertname: GradsyncLowEfficiency
        eval_time: 11m
        exp_alerts:
          - exp_labels: { model: vgg16, mode: ps, workers: "8", severity: warning }
            exp_annotations: { summary: vgg16 under ps on 8 workers scales at 40%. }
