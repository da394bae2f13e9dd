global:
  scrape_interval: 2s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  # The container that starts the jobs serves the metrics of every worker and server. It lists
  # itself while it runs.
  - job_name: gradsync
    file_sd_configs:
      - files: [/var/lib/gradsync/launcher/*.json]
        refresh_interval: 5s

  - job_name: prometheus
    scrape_interval: 15s
    static_configs:
      - targets: [localhost:9090]
