# So that `docker compose up` works from here.
name: gradsync
include:
  - deploy/compose.yaml
