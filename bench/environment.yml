# The peers that `./dev bench` measures. PyTorch must match libtorch in ../environment.yml.
name: gradsync-bench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu*
