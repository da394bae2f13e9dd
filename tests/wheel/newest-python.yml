# The newest Python, for `./dev test --wheel-range`.
name: gradsync-newest-python
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=2
  - python=3.15
  - python_abi=3.15=*_cp315
