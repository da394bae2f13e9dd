# The oldest PyTorch that gradsync.torch takes, for `./dev test --wheel`.
name: gradsync-oldest-pytorch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=1.26
  - python=3.11
  - pytorch=2.5.1=cpu_generic*
