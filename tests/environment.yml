# The clients of tests/system. `./dev test --system` creates this beside the main one.
name: gradsync-system-tests
channels:
  - conda-forge
  - nodefaults
dependencies:
  - docker-compose=5.5
  - grpcurl=1.9
