# All that the checks change in the compose file.
services:
  setup:
    build:
      args:
        BASE_IMAGE: stand-in-base
        BUILD_IMAGE: stand-in-build
        CACHE: ${CACHE}
  prometheus:
    image: stand-in-prometheus
    pull_policy: never
  grafana:
    profiles: [left-out]
