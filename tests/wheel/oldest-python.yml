# The oldest Python that has a wheel, for `./dev test --wheel-range`.
name: gradsync-oldest-python
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=2
  - python=3.10
  - pytorch=2.8.0=cpu_generic*
