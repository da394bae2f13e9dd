# The clients and tools of tests/system. `./dev test --system` creates this beside the main one.
name: gradsync-system-tests
channels:
  - conda-forge
  - nodefaults
dependencies:
  - docker-compose=5.5
  - grpcurl=1.9
  - numpy=2
  - pytest=9.1
  - python=3.13
  - pytorch=2.14.1=cpu*
  - safetensors=0.7
