# TensorFlow, with its own gRPC, Protocol Buffers and Abseil, for `./dev test --wheel-range`.
name: gradsync-tensorflow
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - tensorflow-cpu=2.19
