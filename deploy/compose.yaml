# docs/clusters.md describes the variables, none of which has to be set.
#
#   MODE=ps docker compose up             trains until stopped
#   docker compose --profile compare up   runs the service and a whole comparison instead
name: gradsync

x-gradsync: &gradsync
  # `setup` builds it.
  image: gradsync:local
  pull_policy: never
  platform: linux/amd64
  # Reaps the daemons that mpirun leaves to PID 1.
  init: true
  cap_drop: [ALL]
  environment: &settings
    MODE: ${MODE:-allreduce}
    WORKERS: ${WORKERS:-2}
    SERVERS: ${SERVERS:-0}
    MODEL: ${MODEL:-}
    LINK: ${LINK:-}
    FLAGS: ${FLAGS:-}

x-host: &host
  <<: *gradsync
  entrypoint: /usr/local/libexec/gradsync/host
  cap_add: [NET_ADMIN]
  volumes:
    - ssh:/var/lib/gradsync/ssh:ro
    - results:/results  # Rank 0 writes the checkpoints.
  depends_on:
    setup: {condition: service_completed_successfully}
  healthcheck: &health
    test: ss -Hltn sport = 2222 | grep -q .
    interval: 5s
    start_period: 1m

x-launcher: &launcher
  <<: *gradsync
  volumes:
    - ssh:/var/lib/gradsync/ssh:ro
    - token:/var/lib/gradsync/token:ro
    - launcher:/var/lib/gradsync/launcher
    - results:/results
  depends_on:
    worker: {condition: service_healthy}
    server: {condition: service_healthy}
    prometheus: {condition: service_healthy}
  stop_grace_period: 30s

services:
  setup:
    <<: *gradsync
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    entrypoint: /usr/local/libexec/gradsync/setup
    volumes:
      - ssh:/var/lib/gradsync/ssh
      - token:/var/lib/gradsync/token
      - grafana-password:/var/lib/gradsync/grafana

  worker:
    <<: *host
    scale: ${WORKERS:-2}

  server:
    <<: *host
    scale: ${SERVERS:-0}

  train:
    <<: *launcher
    # The empty profile is the one in force when none is named.
    profiles: ["", train]
    entrypoint: /usr/local/libexec/gradsync/train
    healthcheck:
      <<: *health
      test: ss -Hltn sport = 9420 | grep -q .

  service:
    <<: *launcher
    profiles: [compare]
    entrypoint: /usr/local/libexec/gradsync/service
    environment: &with-token
      <<: *settings
      GRADSYNC_TOKEN_FILE: /var/lib/gradsync/token/service
    ports:
      - 127.0.0.1:${SERVICE_PORT:-7420}:7420
    healthcheck:
      <<: *health
      test: [CMD, gradsync, jobs]

  compare:
    <<: *gradsync
    profiles: [compare]
    entrypoint: /usr/local/libexec/gradsync/compare
    environment: *with-token
    volumes:
      - token:/var/lib/gradsync/token:ro
      - results:/results
    depends_on:
      service: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0@sha256:63805ebb8d2b3920190daf1cb14a60871b16fd38bed42b857a3182bc621f4996
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --log.level=warn
    cap_drop: [ALL]
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../dashboards/alerts.yml:/etc/prometheus/alerts.yml:ro
      - launcher:/var/lib/gradsync/launcher:ro
      - prometheus:/prometheus
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.3.1@sha256:2175aaa91c96733d86d31cf270d5310b278654b03f5718c59de12a865380a31f
    cap_drop: [ALL]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /var/lib/gradsync/grafana/admin_password
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/ps-against-allreduce.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_LOG_LEVEL: warn
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    volumes:
      - ../dashboards/json:/etc/grafana/dashboards:ro
      - ../dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../dashboards/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - grafana-password:/var/lib/gradsync/grafana:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      start_period: 3m

volumes:
  results:
  prometheus:
  grafana:
  grafana-password:
  ssh:
  token:
  # The lock on the hosts, and Prometheus's target.
  launcher:
