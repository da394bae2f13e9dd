# For a gradsync on this machine that was given `--metrics-listen 127.0.0.1:9420`.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gradsync
    static_configs:
      - targets: ["127.0.0.1:9420"]
